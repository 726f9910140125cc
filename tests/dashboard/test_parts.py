import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import write_files
from tests.support.keys import KEY
from tpi.dashboard import drafts, form, lines
from tpi.dashboard.revision import Revision
from tpi.errors import BadInput
from tpi.jobs import template
from tpi.node.rpc import follow
from tpi.spec.job import load_job


@pytest.fixture
def draft():
    made = drafts.Draft()
    yield made
    made.discard()
    assert not made.folder.exists()


@pytest.mark.parametrize(
    "path", ["../x", "/etc/x", "a/../../x", "a//b", ".", "", "a\0b", "a\nb", "x" * 256, "a/" * 600 + "x"]
)
def test_an_upload_cannot_leave_its_folder(draft, path):
    with pytest.raises(BadInput, match="not a file's path"):
        draft.write(path, b"x")
    assert [each.name for each in draft.folder.parent.rglob("*")] == ["files"]


def test_an_upload_is_whole_or_absent_and_within_the_limits(draft, monkeypatch):
    monkeypatch.setattr(drafts, "MOST_BYTES", 20)
    monkeypatch.setattr(drafts, "MOST_FILES", 3)
    for _ in range(3):
        draft.write("bin/run", b"#!/bin/sh\n")
    for path, content, message in [
        ("bin", b"", "is a folder"),
        ("bin/run/x", b"", "not a folder"),
        ("big", bytes(11), "at most"),
    ]:
        with pytest.raises(BadInput, match=message):
            draft.write(path, content)
    with pytest.raises(BadInput, match="did not arrive whole"), draft.adding("bin/run", 5) as file:
        file.write(b"cut")
    assert ((draft.folder / "bin/run").read_text(), (draft.folder / "bin/run").stat().st_mode & 0o777) == (
        "#!/bin/sh\n",
        0o755,
    )
    draft.write("10.00\u202fAM.png", b"")
    draft.write("b", b"")
    with pytest.raises(BadInput, match="at most"):
        draft.write("c", b"")


def test_an_upload_keeps_the_time_that_the_browser_gives(draft):
    with draft.adding("main.c", 1, 1_700_000_000_123) as file:
        file.write(b"x")
    assert (draft.folder / "main.c").stat().st_mtime_ns == 1_700_000_000_123_000_000


def test_an_uploaded_credential_never_reaches_the_disk(draft):
    for path, content in {".env": "TOKEN=1", "deploy": KEY, "main.py": "code"}.items():
        draft.write(path, content.encode())
    on_disk = {each.name: each.read_text() for each in draft.folder.parent.rglob("*") if each.is_file()}
    assert on_disk == {".env": "", "deploy": "", "main.py": "code"}
    with pytest.raises(BadInput, match="never shown"):
        Revision("j-000000000000", draft).read("deploy")
    draft.write("deploy", b"no key any more")
    assert {path: file.content for path, file in draft.held_files.items()} == {".env": b"TOKEN=1"}
    draft.remove(".env")
    assert not draft.held_files


def test_a_draft_outlives_its_page_while_it_is_pushed(draft):
    with draft.held():
        draft.discard()
        assert draft.folder.exists()
    assert not draft.folder.exists()


def test_a_change_to_a_snapshot_follows_none_of_its_symlinks(tmp_path):
    write_files(tmp_path, {"outside/kept": "mine", "source/real": "", "new": "new"})
    (tmp_path / "source/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "source/file").symlink_to(tmp_path / "outside/kept")
    with pytest.raises(BadInput, match="symlink"):
        drafts.place(tmp_path / "new", tmp_path / "source", "folder/kept")
    with pytest.raises(BadInput, match="symlink"):
        drafts.remove(tmp_path / "source", "folder/kept")
    drafts.place(tmp_path / "new", tmp_path / "source", "file")
    assert [(tmp_path / path).read_text() for path in ("outside/kept", "source/file")] == ["mine", "new"]


def test_every_template_comes_through_the_form_unchanged():
    specs = [load_job(template.find(each["id"])) for each in template.list_templates()]
    specs.append(specs[0].overridden({"commands": ["if true; then\n  ls\nfi"], "env": {"A": " 'b'\nc"}}))
    for spec in specs:
        assert form.spec_of(form.fields_of(spec.settings()), spec.settings()) == spec
    fields = form.fields_of(settings := specs[-1].settings())
    edited = form.spec_of(fields | {"commands": f"pwd\n{fields['commands']}", "env": f"{fields['env']}\nB=1"}, settings)
    assert (edited.commands, edited.env) == (["pwd", *specs[-1].commands], specs[-1].env | {"B": "1"})


def test_the_form_takes_what_people_type():
    typed = {
        "commands": "ls\r\n\n python a.py \\\n  --b\n",
        "env": 'export A="x y"\nB = c=d',
        "gpus": " 0 ",
        "nodes": "2-4",
    }
    spec = form.spec_of(form.fields_of({}) | typed | {"memory": "64 gb", "retries": ""}, {"retries": 3})
    assert (spec.commands, spec.env) == (["ls", "python a.py \\\n  --b"], {"A": "x y", "B": "c=d"})
    assert (spec.gpus, spec.nodes, spec.memory, spec.retries) == (0, "2-4", 65536, 0)
    for field, value, message in [
        ("env", "A", "entry 1 is not NAME=value"),
        ("gpus", "many", "gpus"),
        ("volumes", ["x"], "volumes"),
    ]:
        with pytest.raises(BadInput, match=message):
            form.spec_of(form.fields_of({}) | {field: value}, {})


@given(st.lists(st.integers(0, 80), max_size=6))
def test_a_log_reads_as_on_a_terminal_wherever_its_bytes_are_split(cuts):
    data = "\x1b[31mrød\x1b[0m\r\n10%\r99%\r\n<b>\x1b]8;;http://x\x07a\x00\ttab\n".encode() + b"\xff\n1%\r2%\r"
    log, edges = lines.Lines(10), [0, *sorted(cuts), len(data)]
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        log.write(data[start:end])
    assert (log.take(), log.take()) == ((["rød", "99%", "<b>a\\x00   tab", "\ufffd"], "2%"), None)


def test_a_log_without_end_takes_bounded_memory(tmp_path):
    log = lines.Lines(3)
    for data in (b"x\n" * 100_000, *[b"y" * 1_000_000] * 3):
        log.write(data)
    assert log.take() == (["x"] * 3, "y" * lines.LONGEST + "…")
    (tmp_path / "log").write_bytes(b"a\n" + b"y" * 100)
    assert [follow.start_of_tail(tmp_path / "log", 1, most) for most in (10, 1000)] == [92, 2]
