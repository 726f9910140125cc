import pytest

from tpi.errors import BadInput
from tpi.node.plain.container import Mount, image_named, mounts_in


@pytest.mark.parametrize(
    ("given", "image"),
    [
        ("nvcr.io#nvidia/pytorch:25.01-py3", "nvcr.io/nvidia/pytorch:25.01-py3"),
        ("docker://$oauthtoken@nvcr.io#nvidia/cuda", "nvcr.io/nvidia/cuda"),
        ("ubuntu@sha256:ab", "ubuntu@sha256:ab"),
        ("ours", "team/train:1"),
        ("/mnt/a#b.tar", "/mnt/a#b.tar"),
    ],
)
def test_an_image_is_named_as_for_pyxis_or_for_tpi(given, image):
    assert image_named(given, {"ours": "team/train:1"}) == image


@pytest.mark.parametrize("given", ["", "--help", "dockerd://ubuntu", "/a/folder", "a b"])
def test_what_is_no_image_is_refused(given):
    with pytest.raises(BadInput, match="expected an image"):
        image_named(given, {})


def test_a_mount_comes_after_the_one_that_it_lies_in():
    assert mounts_in("/usr:/a/b:ro+rprivate,/etc:/a/,/var") == [
        Mount("/etc", "/a", False),
        Mount("/usr", "/a/b", True),
        Mount("/var", "/var", False),
    ]


@pytest.mark.parametrize(("given", "why"), [("/nowhere:/a", "does not exist"), (":/a", "not exist"), ("/usr:a", "/a")])
def test_a_bad_mount_is_named(given, why):
    with pytest.raises(BadInput, match=why):
        mounts_in(given)
