import pytest

from tests.support.client import in_a_workspace
from tpi.spec.stack_file import StackFile


@pytest.fixture
def client(tmp_path):
    return in_a_workspace(tmp_path)


def test_groups_are_added_changed_and_removed_and_the_jumphost_stays(client):
    def shape(*flags):
        client("cluster", *flags, "--no-apply")
        spec = StackFile(client.cwd / "stacks/Pulumi.c.yaml").cluster()
        return spec.shape(), spec.has_jumphost

    assert shape("create", "8xH100", "--name=c", "--group=cpu=32xCPU:2") == ("1 x 8xH100, 2 x 32xCPU", True)
    assert shape("edit", "c", "--group=cpu", "--nodes=3", "--type=64xCPU") == ("1 x 8xH100, 3 x 64xCPU", True)
    assert "Did you mean 'cpu'?" in client("cluster", "edit", "c", "--group=cpus", "-n2", "--no-apply", status=1).err
    assert shape("edit", "c", "--remove-group=cpu") == ("1 x 8xH100", True)
