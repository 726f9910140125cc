"""The files of a job that has not been created yet."""

import pytest

from tests.support.client import write_files
from tests.support.keys import KEY
from tpi.dashboard import drafts
from tpi.dashboard.revision import Revision
from tpi.errors import BadInput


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
    assert {path: file.content for path, file in draft.secret_files.items()} == {".env": b"TOKEN=1"}
    draft.remove(".env")
    assert not draft.secret_files


def test_a_draft_outlives_its_page_while_it_is_pushed(draft):
    with draft.in_use():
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
