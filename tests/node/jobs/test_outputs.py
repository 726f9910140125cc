import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import write_files
from tpi.node.jobs import output_matching
from tpi.node.rpc import follow

FILES = ["ckpt/a.pt", "ckpt/b.tmp", "run/ckpt/c.pt", "logs/x", "run/logs/y", "model_1.pth"]


@pytest.mark.parametrize(
    ("wanted", "files", "unmatched"),
    [
        ([], [], []),
        (["ckpt/"], ["ckpt/a.pt", "ckpt/b.tmp", "run/ckpt/c.pt"], []),
        (["/ckpt", "!*.tmp"], ["ckpt/a.pt"], []),
        (["/logs/*", "model_*.pth", "*.json"], ["logs/x", "model_1.pth"], ["*.json"]),
        (["/ckpt/", "a.pt", "model_1.pth/"], ["ckpt/a.pt", "ckpt/b.tmp"], ["model_1.pth/"]),
    ],
)
def test_patterns(tmp_path, wanted, files, unmatched):
    found = output_matching.find(write_files(tmp_path, dict.fromkeys(FILES, "")), wanted)
    assert (list(found.files), found.unmatched) == (files, unmatched)


def test_a_link_to_a_file_that_is_no_output_counts_as_the_file(tmp_path):
    write_files(tmp_path, {"runs/9.pt": ""})
    (tmp_path / "best.pt").symlink_to("runs/9.pt")
    (tmp_path / "loop").symlink_to("loop")
    found = output_matching.find(tmp_path, ["/best.pt", "loop"])
    assert (list(found.files), found.links, list(found.left_out)) == (["best.pt"], {}, ["loop"])
    assert output_matching.find(tmp_path, ["*.pt"]).links == {"best.pt": "runs/9.pt"}


@given(st.text("a\n", max_size=30), st.integers(0, 8))
def test_tail_starts_where_the_last_lines_do(tmp_path_factory, text, lines):
    log = tmp_path_factory.getbasetemp() / "log"
    log.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "CHUNK", 4)
        start = follow.start_of_tail(log, lines)
    assert text[start:] == ("".join(text.splitlines(keepends=True)[-lines:]) if lines else "")
