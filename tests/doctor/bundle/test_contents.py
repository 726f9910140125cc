"""A bundle is made whatever is broken."""

import socket

import pytest

from tests.support.client import REPOSITORY, public_key, write_files
from tpi.clusters import known
from tpi.doctor import client
from tpi.doctor.bundle import contents
from tpi.formats.descriptor import Descriptor, Node
from tpi.remote import keys


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def connect(port, admins):
    nodes = [Node(name, "127.0.0.1", port, public_key(name)) for name in ("c-0", "c-1")]
    site = {"connected_as": "tpi", "account": "123456789012"}
    known.save(Descriptor("c", "u", "ssh", nodes, site, admins=admins), None)


def test_with_no_workspace(monkeypatch, tmp_path):
    monkeypatch.setenv("TPI_WORKSPACE", str(tmp_path))
    gathered = contents.gather("c")
    assert "is not a workspace" in gathered.files["findings.txt"]
    assert "is not a workspace" in gathered.notes[0]
    assert "Python: 3." in gathered.files["versions.txt"]


def test_with_a_home_that_cannot_be_made(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TPI_HOME", str(tmp_path / "file/tpi"))
    assert "cannot be written" in contents.gather().files["findings.txt"]


def test_with_a_cluster_that_is_off(closed_port):
    connect(closed_port, [keys.own_key()])
    gathered = contents.gather()
    (note,) = gathered.notes
    assert note.startswith("c-0: Cannot reach c-0")
    assert note.endswith("were not asked.")
    summary = gathered.files["clusters/c/descriptor.json"]
    assert '"c-1"' in summary
    assert not [part for part in ("127.0.0.1", "ssh-ed25519", "123456789012") if part in summary]


def test_with_no_key_to_a_cluster(closed_port):
    connect(closed_port, [public_key("another")])
    gathered = contents.gather()
    assert gathered.notes[0].startswith("c: You hold no key")
    assert "clusters/c/descriptor.json" in gathered.files


def test_with_a_bug_in_the_doctor(monkeypatch):
    monkeypatch.setattr(client, "examine", lambda: {}["oops"])
    gathered = contents.gather()
    assert gathered.notes == ["This machine's checks: tpi failed with KeyError. See tracebacks.txt."]
    assert "KeyError: 'oops'" in gathered.files["tracebacks.txt"]


@pytest.mark.parametrize(
    "keys", ["webhook: ntfy.sh/hunter2", "slurm: {AccountingStoragePass: hunter2, AccountingStoragePass: x}"]
)
def test_a_broken_stack_file_is_named_and_not_quoted(monkeypatch, tmp_path, keys):
    stack = f"config:\n  tpi:cluster:\n    instance_type: 1xH100\n    {keys}\n"
    files = {"Pulumi.yaml": (REPOSITORY / "Pulumi.yaml").read_text(), "stacks/Pulumi.c.yaml": stack}
    monkeypatch.setenv("TPI_WORKSPACE", str(write_files(tmp_path / "workspace", files)))
    assert "hunter2" in repr(client.examine()[0])
    gathered = contents.gather()
    assert "Its file is not valid" in gathered.files["findings.txt"]
    assert "hunter2" not in repr(gathered.files)
