"""A pod's saved system: what is put back on a fresh copy of the image is what the last pod had."""

import os
import shutil
import subprocess

import pytest

from tests.support.client import write_files
from tpi.node.providers.kubernetes import pod

IMAGE = {
    "etc/passwd": "root\n",
    "etc/same": "same\n",
    "etc/goes": "",
    "etc/becomes-a-folder": "",
    "opt/becomes-a-file/inside": "",
    "usr/lib/libcuda.so": "older driver",
    "var/log/messages": "",
}


def contents(root):
    return {
        str(path.relative_to(root)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


@pytest.fixture
def pods(tmp_path):
    return [write_files(tmp_path / name, IMAGE) for name in ("first", "second", "third")]


def test_changes_and_removals_come_back_through_two_pods(pods, tmp_path):
    first, second, third = pods
    image, file = pod.listing(first, []), tmp_path / "node.tar"
    (first / "etc/goes").unlink()
    (first / "etc/becomes-a-folder").unlink()
    shutil.rmtree(first / "opt/becomes-a-file")
    odd = ["etc/-rf", "etc/two\nlines", "etc/a*[b]\\c", os.fsdecode(b"etc/\xff"), f"opt/{'long' * 50}/{'x' * 200}"]
    write_files(first, {"etc/passwd": "root\nada\n", "etc/becomes-a-folder/x": "", "opt/becomes-a-file": "now"})
    write_files(first, dict.fromkeys(odd, "odd"))
    (first / "etc/same").chmod(0o600)
    (first / "usr/lib/link").symlink_to("/nowhere")
    pod.save(first, file, image, pod.listing(first, []), {"hold": "1"})
    assert pod.notes_of(file)["hold"] == "1"

    image = pod.listing(second, [])
    pod.restore(second, file, [])
    assert contents(second) == contents(first)
    pod.save(second, file, image, pod.listing(second, []), {})
    pod.restore(third, file, [])
    assert contents(third) == contents(first)


def test_logs_and_what_the_runtime_mounts_are_neither_saved_nor_overwritten(pods, tmp_path):
    first, second, _ = pods
    image, file = pod.listing(first, ["var/lib/tpi"]), tmp_path / "node.tar"
    write_files(first, {"var/log/messages": "noise", "var/lib/tpi/home/big": "data", "usr/lib/libcuda.so": "changed"})
    pod.save(first, file, image, pod.listing(first, ["var/lib/tpi"]), {})
    saved = subprocess.run(["tar", "-tf", file], capture_output=True, text=True, check=True).stdout
    assert "messages" not in saved
    assert "big" not in saved

    write_files(second, {"usr/lib/libcuda.so": "newer driver"})
    pod.restore(second, file, ["", "usr/lib/libcuda.so"])
    assert (second / "usr/lib/libcuda.so").read_text() == "newer driver"


def test_a_first_boot_has_nothing_saved(tmp_path):
    assert pod.notes_of(tmp_path / "node.tar") == {}
