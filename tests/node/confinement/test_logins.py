import os
from pathlib import Path

from tpi.node import confinement
from tpi.node.confinement import devices, logins
from tpi.node.system import accounts


def test_a_user_keeps_the_gpus_while_a_login_has_one_open(tmp_path, monkeypatch):
    uid, denied = os.getuid(), []
    users = {"ada": {"uid": uid, "sudo": False}, "bob": {"uid": uid + 1, "sudo": False}}
    (gpu := tmp_path / "gpu0").symlink_to("nvidia0")
    monkeypatch.setattr(confinement, "read_settings", lambda: {"gpus": 1})
    monkeypatch.setattr(confinement, "read_report", lambda: {"gpus": "yes"})
    monkeypatch.setattr(accounts, "read_wanted", lambda: {"users": users})
    monkeypatch.setattr(devices, "gpu_files", lambda _: [gpu])
    monkeypatch.setattr(logins, "DENIED", tmp_path / "denied")
    monkeypatch.setattr(logins, "LOCK", tmp_path / "lock")
    monkeypatch.setattr(logins, "_earlier_logins", lambda: {uid: [os.getpid()]})
    monkeypatch.setattr(logins, "_set", lambda uid, *_: denied.append(uid))
    with gpu.open("w"):
        assert logins.deny_gpus()
        assert (denied, logins.waiting()) == ([uid + 1], ["ada"])
    assert not logins.deny_gpus()
    assert (denied, logins.waiting()) == ([uid + 1, uid], [])


def test_only_a_process_from_before_the_worker_was_confined_holds_that_up(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "SETTINGS", tmp_path / "settings")
    ours = Path(f"/proc/{os.getpid()}/cgroup")
    monkeypatch.setattr(logins, "read_or_empty", lambda file: "0::/user.slice/user-7.slice/a" if file == ours else "")
    confinement.SETTINGS.touch()
    assert logins._earlier_logins() == {7: [os.getpid()]}
    os.utime(confinement.SETTINGS, (1, 1))
    assert logins._earlier_logins() == {}
