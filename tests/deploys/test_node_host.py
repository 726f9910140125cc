import os
from io import StringIO

import pytest
from pyinfra.operations import files, server

from tests.deploys.hosts import LocalShell
from tests.deploys.test_drift_report import drift
from tpi.deploys import execution, team
from tpi.deploys.settings import NodeSettings, Options
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor, Node


def put(path, content, mode="644"):
    files.put(src=StringIO(content), dest=str(path), mode=mode)


def state(path):
    return path.read_text(), path.stat().st_mode & 0o777


def test_files_share_a_round_trip_for_their_facts_and_take_one_each_to_write(run, shell, tmp_path):
    def deploy(settings):
        put(tmp_path / "new folder/a", "naïve", "600")
        put(tmp_path / "empty", "")
        files.template(src=StringIO("{{ x }}\n"), dest=str(tmp_path / "c"), mode="755", x=1)

    assert (run(deploy), len(shell.commands)) == (None, 4)
    expected = [("naïve", 0o600), ("", 0o644), ("1\n", 0o755)]
    paths = [tmp_path / name for name in ("new folder/a", "empty", "c")]
    assert list(map(state, paths)) == expected
    assert (run(deploy), len(shell.commands)) == (None, 1)

    paths[0].chmod(0o644)
    paths[2].write_text("edited")
    with paths[2].open() as reader:
        assert run(deploy) is None
        assert reader.read() == "edited"  # The file was replaced, and not written in place.
    assert list(map(state, paths)) == expected


def test_facts_are_not_read_past_what_may_change_them(run, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text("same")
    second.write_text("same")

    def deploy(settings):
        put(first, "other")
        put(first, "same")
        server.shell(commands=f"rm {second}")
        put(second, "same")

    assert run(deploy) is None
    assert first.read_text() == second.read_text() == "same"


def test_a_link_in_a_files_place_is_replaced_and_not_followed(run, tmp_path):
    (target := tmp_path / "target").write_text("same")
    (tmp_path / "file").symlink_to(target)
    assert run(lambda settings: put(tmp_path / "file", "same", "600")) is None
    assert not (tmp_path / "file").is_symlink()
    assert state(target) != state(tmp_path / "file") == ("same", 0o600)


def test_folders_and_links_are_left_alone_once_they_are_right(run, shell, tmp_path):
    def deploy(settings):
        files.directory(path=str(tmp_path / "folder"), mode="700")
        files.link(path=str(tmp_path / "folder/link"), target="/nowhere")
        files.file(path=str(tmp_path / "gone"), present=False)

    (tmp_path / "gone").touch()
    assert run(deploy) is None
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "link"]
    assert (run(deploy), len(shell.commands)) == (None, 1)


def test_a_file_with_another_mode_is_replaced_so_that_it_loses_its_owner_too(run, tmp_path):
    file = tmp_path / "file"

    def deploy(settings):
        put(file, "same", "755")

    assert run(deploy) is None
    file.chmod(0o775)
    if os.getuid() == 0:
        os.chown(file, 1234, 1234)
    inode = file.stat().st_ino
    assert drift(run, deploy) == [f"{file} was changed"]
    assert run(deploy) is None
    assert (state(file), file.stat().st_uid) == (("same", 0o755), os.getuid())
    assert file.stat().st_ino != inode
    assert drift(run, deploy) == []


@pytest.mark.parametrize(
    ("make_odd", "operation"),
    [
        (os.mkdir, lambda path: put(path, "new")),
        (os.mkdir, lambda path: files.template(src=StringIO("new"), dest=str(path), mode="644")),
        (lambda path: path.symlink_to("nowhere"), lambda path: files.file(path=str(path))),
    ],
)
def test_an_odd_path_fails_only_its_node_and_is_named(run, shell, tmp_path, make_odd, operation):
    odd, sound, other = tmp_path / "odd", tmp_path / "sound", LocalShell()
    make_odd(odd)
    errors = execution._run_phase([lambda settings: operation(settings)], [odd, sound], [shell, other])
    other.close()
    assert errors == [f"Configuring node failed: {odd} exists and is not a file", None]
    assert sound.is_file()
    assert shell.is_open  # For the closing `drift end`.
    assert drift(run, lambda settings: operation(odd)) == [f"{odd} was changed"]


def test_a_teams_wrong_deploy_is_reported_as_that(run, tmp_path):
    (tmp_path / "site.py").write_text(f"from pyinfra.operations import files\nfiles.link('{tmp_path}/link')\n")
    node = Node("a-0", "a", 22, "")
    options = Options(deploys=["site.py"], root=str(tmp_path))
    with pytest.raises(TpiError, match="A deploy is wrong: If present is True target must be provided"):
        run(team.configure, settings=NodeSettings(Descriptor("a", "u", "local", [node]), node, options))
