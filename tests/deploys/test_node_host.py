from io import StringIO

from pyinfra.operations import files, server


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
