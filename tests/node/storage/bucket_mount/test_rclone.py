import pytest

from tpi.errors import TpiError
from tpi.node.storage.bucket_mount.rclone import Rclone


def test_an_rclone_that_does_not_start_says_why(tmp_path, monkeypatch, caplog):
    (tmp_path / "rclone").write_text("#!/bin/sh\necho 'unknown flag' >&2\nexit 2\n")
    (tmp_path / "rclone").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TpiError, match="rclone ended with code 2"):
        Rclone("models:models", tmp_path / "rclone.conf")
    assert caplog.messages == ["rclone: unknown flag"]
