"""Who can get in, on a folder that stands for /etc. tests/e2e/test_review.py has the repairs, and Slurm."""

import json

import pytest

from tests.support.client import public_key, write_files
from tpi.formats import layout
from tpi.node.drift import access, grants
from tpi.node.system import access_files, accounts
from tpi.remote.keys import fingerprint

KEY = public_key("stranger")
FILES = {
    "passwd": "root:x:0:0::/root:/bin/bash\nubuntu:x:1000:1000::/home/ubuntu:/bin/bash\n"
    "bob:x:20000:20000::/var/lib/tpi/home/bob:/bin/bash\n",
    "shadow": "root:*:1::::::\nubuntu:!:1::::::\nbob:*:1::::::\n",
    "group": "root:x:0:\nsudo:x:27:ubuntu\nubuntu:x:1000:\nbob:x:20000:\ntpi-users:x:60000:bob\nvideo:x:44:bob\n",
    "sudoers": "root ALL=(ALL) ALL\n",
    "sudoers.d/90-cloud-init-users": "ubuntu ALL=(ALL) NOPASSWD:ALL\n",
    "ssh/sshd_config": "UsePAM yes\n",
    "ssh/sshd_config.d/60-cloudimg.conf": "PasswordAuthentication no\n",
    "home/ubuntu/.ssh/authorized_keys": public_key("owner") + "\n",
    "accounts.json": json.dumps(
        {
            "login": True,
            "admin": {"name": "tpi-admin", "keys": []},
            "users": {"bob": {"uid": 20000, "keys": [], "sudo": False}},
        }
    ),
}


class Node:
    def __init__(self, etc):
        self.etc = etc

    def add(self, lines):
        for name, line in lines.items():
            write_files(self.etc, {name: self.read(name) + line + "\n"})

    def read(self, name):
        return path.read_text() if (path := self.etc / name.lstrip("/")).exists() else ""

    def update(self, lines=None, repair=False):
        access.begin_update(repair)
        self.add(lines or {})
        access.end_update()

    def drift(self):
        return [str(finding).replace(f"{self.etc}/", "") for finding in access.findings().values()]


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(write_files(tmp_path, FILES))
    monkeypatch.setattr(grants, "_ETC", tmp_path)
    monkeypatch.setattr(grants, "_key_files", lambda: [".ssh/authorized_keys"])
    monkeypatch.setattr(grants.Account, "read", lambda _, path: node.read(path))
    monkeypatch.setattr(accounts, "WANTED", tmp_path / "accounts.json")
    monkeypatch.setattr(access, "_BEFORE", tmp_path / "before.json")
    for name in ("ACCEPTED", "CLAIM", "DESCRIPTOR", "STAMPS"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    access.end_update()
    return node


@pytest.mark.parametrize(
    ("lines", "drift"),
    [
        ({}, []),
        ({"sudoers.d/x": "# Why\nbob, %ml ALL=ALL"}, ["sudoers.d/x was added, and gives sudo to bob, the group ml"]),
        ({"sudoers": "#20000 ALL=(ALL) ALL"}, ["sudoers was changed, and gives sudo to #20000"]),
        ({"sudoers.d/x.dpkg-old": "bob ALL=(ALL) ALL"}, []),
        ({"group": "docker:x:999:bob"}, ["bob was added to the group docker"]),
        ({"group": "ada:x:30000:bob"}, ["bob was added to the group ada"]),
        (
            {"passwd": "eve:x:1001:1001::/home/eve:/bin/sh"},
            ["the account eve can log in, and is not in the stack file"],
        ),
        ({"passwd": "eve:x:1001:1001::/home/eve:/bin/sh", "shadow": "eve:$6$x:1:::::1:"}, []),
        ({"passwd": "toor:x:0:99::/root:/bin/false"}, ["the account toor has root's UID"]),
        ({"passwd": "postgres:x:110:110::/var/lib/pg:/bin/bash", "group": "ssl-cert:x:111:postgres"}, []),
        ({"shadow": "root:$6$x:1::::::"}, ["root was given a password"]),
        ({"shadow": "bob::1::::::"}, ["bob was given a password"]),
        (
            {"root/.ssh/authorized_keys": f'no-pty,from="10.*" {KEY}'},
            [f"root was given the key {fingerprint(KEY)} (stranger), in /root/.ssh/authorized_keys"],
        ),
        ({"var/lib/tpi/home/bob/.ssh/authorized_keys": KEY}, []),  # sshd does not read it.
        ({"ssh/sshd_config": "PermitRootLogin=yes"}, ["ssh/sshd_config was changed, and sets PermitRootLogin"]),
        ({"ssh/sshd_config.d/1.conf": "Port 2"}, ["ssh/sshd_config.d/1.conf was added, and sets Port"]),
    ],
)
def test_what_is_drift_and_how_it_is_told(node, monkeypatch, lines, drift):
    monkeypatch.setattr(access, "_can_replace", lambda _: True)
    node.add(lines)
    assert node.drift() == drift


def test_an_update_accepts_what_it_did_and_not_what_it_found(node):
    node.add({"group": "disk:x:6:bob", "ssh/sshd_config": "Port 2"})
    node.update({"group": "docker:x:999:bob", "sudoers.d/team": "bob ALL=/usr/bin/nvidia-smi"})
    assert node.drift() == ["ssh/sshd_config was changed, and sets Port", "bob was added to the group disk"]


def test_what_was_taken_away_is_drift_when_it_comes_back(node):
    write_files(node.etc, {"group": FILES["group"].replace(":27:ubuntu", ":27:")})
    assert node.drift() == []
    node.update()
    write_files(node.etc, {"group": FILES["group"]})
    assert node.drift() == ["ubuntu was added to the group sudo"]


def test_a_repair_puts_files_back_and_keeps_what_was_there(node):
    node.add({"sudoers.d/bob": "bob ALL=ALL", "ssh/sshd_config": "Port 2"})
    (node.etc / "ssh/sshd_config.d/60-cloudimg.conf").unlink()
    node.update()
    assert len(node.drift()) == 3
    node.update(repair=True)
    assert node.drift() == []
    assert {name: node.read(name) for name in FILES} == FILES
    assert sorted(path.read_text() for path in node.etc.rglob("*.disabled-*")) == [
        "UsePAM yes\nPort 2\n",
        "bob ALL=ALL\n",
    ]


def test_a_machine_that_tpi_did_not_make_is_repaired_only_for_tpis_accounts(node):
    layout.CLAIM.touch()
    node.add({"sudoers.d/bob": "bob ALL=ALL", "sudoers.d/it": "bob ALL=ALL\nubuntu ALL=ALL"})
    node.add({"passwd": "it:x:1001:1001::/home/it:/bin/sh"})
    node.update(repair=True)
    remedy = ". Not repaired: undo it, or keep it with `tpi cluster accept-drift CLUSTER`"
    left = [
        "sudoers.d/it was added, and gives sudo to bob, ubuntu",
        "the account it can log in, and is not in the stack file",
    ]
    assert node.drift() == [words + remedy for words in left]

    shown = [finding.description for finding in access.findings().values()]
    node.add({"group": "lxd:x:998:bob"})
    access.accept(shown)
    assert node.drift() == ["bob was added to the group lxd"]


def test_a_line_that_is_no_key_is_not_shown():
    assert (
        access_files.describe_key("ssh-rsa hunter2") == access_files.describe_key("hunter2") == "a line that is no key"
    )
