import errno
import os
import resource

import pytest

from tests.support.client import write_files
from tests.support.records import dig, unprivileged
from tpi import files


@pytest.fixture
def folder():
    with unprivileged() as made:
        yield made


@pytest.fixture
def few_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 20, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize(("levels", "name"), [(1200, "d"), (60, "long" * 60)])
def test_a_tree_of_any_depth_is_walked_read_and_removed(folder, few_descriptors, levels, name):
    bottom = dig(folder, levels, name)
    assert [path for path, entry in files.walk(folder) if entry.is_file()] == [bottom]
    assert files.hash_file(folder / bottom)[0] == 4
    files.remove_tree(folder / name)
    assert os.listdir(folder) == []


@pytest.mark.parametrize("mode", [0o000, 0o400, 0o100])
def test_a_closed_folder_is_reported_or_opened(folder, mode):
    write_files(folder, {"closed/inner/a": "", "open/b": ""})
    (folder / "closed").chmod(mode)
    errors = {}
    seen = [path for path, _ in files.walk(folder, lambda path, error: errors.update({path: error.errno}))]
    assert (seen, errors) == (["closed", "open", "open/b"], {"closed": errno.EACCES})
    assert "closed/inner/a" in dict(files.walk(folder, unlock=True))


def test_removal_opens_closed_folders_and_follows_no_symlink(folder):
    write_files(folder, {"tree/closed/inner/a": "", "tree/read-only/b": "", "kept/c": ""})
    (folder / "tree/link").symlink_to(folder / "kept")
    os.mkfifo(folder / "tree/pipe")
    for path, mode in {"closed/inner": 0, "closed": 0, "read-only": 0o500, "": 0}.items():
        (folder / "tree" / path).chmod(mode)
    files.remove_tree(folder / "tree")
    files.remove_tree(folder / "never/was")
    (folder / "link").symlink_to("kept")
    with pytest.raises(OSError, match="link"):
        files.remove_tree(folder / "link")
    assert [path for path, _ in files.walk(folder)] == ["kept", "link", "kept/c"]


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root's locks are closed.")
def test_nobody_else_can_open_a_lock_of_roots(tmp_path):
    (tmp_path / "old").touch(0o644)
    for name in ("old", "new"):
        with files.locked(tmp_path / name):
            assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
