import errno
import os

from tpi.node.rpc import submit


def test_a_file_that_can_have_no_more_links_is_copied_with_its_mode(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EMLINK, os.strerror(errno.EMLINK))

    monkeypatch.setattr(os, "link", link)
    (source := tmp_path / "secrets").write_text("{}")
    source.chmod(0o600)
    submit._link_once(source, target := tmp_path / "of-a-job")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("{}", 0o600)
