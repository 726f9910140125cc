"""Writing a bundle."""

import stat
import tarfile
import tempfile
from pathlib import Path

from tpi.doctor.bundle import archive
from tpi.doctor.bundle.contents import Contents


def test_it_is_private_redacted_and_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(archive.time, "strftime", lambda *_: "now")
    (tmp_path / "now.tar.gz").write_text("mine")
    (tmp_path / "now-2.tar.gz").symlink_to(tmp_path / "elsewhere")
    written = archive.write(Contents(files={"a.txt": "token=hush"}, notes=["c: https://hush.invalid is down"]))
    path = Path(written["path"])
    assert (path.name, stat.S_IMODE(path.stat().st_mode)) == ("now-3.tar.gz", 0o600)
    assert (tmp_path / "now.tar.gz").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()
    with tarfile.open(path) as opened:
        files = {each.name: opened.extractfile(each).read().decode() for each in opened}
    assert files["now-3/a.txt"] == "token=[redacted]"
    assert "c: https://[redacted] is down" in files["now-3/README.txt"]


def test_without_a_current_folder_it_goes_in_the_temporary_one(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert Path(archive.write(Contents())["path"]).parent == tmp_path
