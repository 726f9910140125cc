import pytest

from tests.support.client import write_files
from tpi.node.jobs import output_matching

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
