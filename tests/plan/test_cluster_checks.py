"""What a plan asks a cluster, with a stand-in for the state and for the cluster's answers."""

from tests.support.client import public_key
from tests.support.updates import update
from tpi.components.plugin import rollout
from tpi.errors import Refused
from tpi.plan import cluster_checks, sides
from tpi.remote import keys
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


def test_the_cluster_is_asked_with_the_inputs_that_the_update_would_send(repo, monkeypatch):
    workspace, asked = Workspace(repo.cwd), []
    repo.edit_stack("data", "tpi:storage", size_gb=1)
    users = {"ada": {"keys": public_key("ada")}}
    repo.edit_stack("dev", instance_type="1xH100", admins=[keys.own_key()], users=users, slurm={"MaxArraySize": 5})
    for name in ("data", "dev"):
        update(workspace, name)
    repo.edit_stack("dev", storage="data")

    def prepare(old, new, dry_run):
        asked.append(new)
        raise Refused("It is busy.")

    monkeypatch.setattr(rollout, "prepare", prepare)
    state, spec = stacks.read(workspace), sides.read_files(workspace, as_git_would=False)["dev"].spec
    assert cluster_checks._refusal(state["dev"], spec, state) == "It is busy."
    update(workspace, "dev")
    (identity,) = (each for each in stacks.read(workspace)["dev"].resources if each["type"].endswith("ClusterIdentity"))
    assert asked == [identity["inputs"]]
