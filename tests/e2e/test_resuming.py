"""Training that loses a node."""

import pytest

from tests.support import frameworks
from tests.support.client import gate, in_a_workspace, until, write_files

# Each rank holds half of the weights and of Adam's moments, and overwrites its own shard of the checkpoint.
TRAIN = """
import os, pathlib, shutil, time, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
first, mesh = dist.get_rank() == 0, init_device_mesh("cpu", (dist.get_world_size(),))

def train(folder, stall_at=None):
    torch.manual_seed(0)
    model = fully_shard(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)), mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def state(step):
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)), step=torch.tensor(step))

    saved = state(0)
    if whole := sorted(folder.glob("*/.metadata")):
        dcp.load(saved, checkpoint_id=whole[-1].parent)
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
        print("resumed from", int(saved["step"]))
    for step in range(int(saved["step"]) + 1, 9):
        optimizer.zero_grad()
        model(torch.randn(4, 8, generator=torch.Generator().manual_seed(step))).square().mean().backward()
        optimizer.step()
        if step == stall_at:
            print("stalled")
            time.sleep(600)
        if step % 2 == 0:
            dcp.save(state(step), checkpoint_id=folder / str(step))
            if first:
                shutil.rmtree(folder / str(step - 2), ignore_errors=True)
    weights = [parameter.full_tensor().tolist() for parameter in model.parameters()]
    if first:
        folder.with_suffix(".txt").write_text(repr(weights))

if os.environ["TPI_ATTEMPT"] == "1":
    train(pathlib.Path("undisturbed"))
train(pathlib.Path("disturbed"), stall_at=5 if os.environ["TPI_ATTEMPT"] == "1" else None)
dist.destroy_process_group()
os._exit(0)  # FSDP keeps the threads of gloo alive, and they can abort a Python that is finalising.
"""


@pytest.fixture(scope="module")
def frail(tmp_path_factory):
    client = in_a_workspace(tmp_path_factory.mktemp("frail"))
    client.edit_stack("frail", instance_type="1xH100", nodes=2, slurm={"SlurmdTimeout": 12})
    try:
        client("cluster", "create", "--no-input", "--name", "frail")
        with frameworks.lent(client, "frail"):
            yield client
    finally:
        client.clean_up()


@pytest.mark.parametrize(
    ("killed", "nodes"), [("frail-1", 2), pytest.param("frail-0", "1-2", marks=pytest.mark.slow)], ids=["two", "fewer"]
)
def test_sharded_training_survives_a_killed_node_and_ends_with_the_same_weights(frail, project, killed, nodes):
    keys = {"framework": "pytorch", "nodes": nodes, "retries": 1, "env": frameworks.VARIABLES}
    until(lambda: frail.ssh("frail", "sinfo -h -p main -o '%D %t'") == "2 idle")
    write_files(project, {"train.py": TRAIN})
    job = frail.push(project, ["mkdir -p logs", "torchrun train.py"], outputs=["disturbed/", "*.txt"], **keys)
    until(lambda: frail.log(job).count("stalled") == 2, within=180, pause=1)
    frail.engine("frail", "kill", killed)
    until(lambda: len(frail.info(job)["attempts"]) == 2, within=120, pause=1)
    if nodes == 2:
        frail.engine("frail", "start", killed)

    assert frail("job", "listen", job).out.count("resumed from 4\n") == (2 if nodes == 2 else 1)
    assert [each["cause"] for each in frail.info(job)["attempts"]] == ["node", None]
    files = frail.json("job", "pull", job)["files"]
    assert {name.rpartition("/")[0] for name in files} == {"", "disturbed/8"}
    assert (project / "disturbed.txt").read_text() == (project / "undisturbed.txt").read_text()
    frail.engine("frail", "start", killed)


@pytest.mark.slow
@pytest.mark.parametrize("back", ["during the next", "after the last"])
def test_an_attempt_that_was_given_up_changes_nothing_when_its_node_comes_back(frail, project, back):
    train = f"""
        exec 3>> log
        save() {{ echo $TPI_ATTEMPT > model; echo $TPI_ATTEMPT > new; mv new last; echo $TPI_ATTEMPT >&3; }}
        trap save TERM; save; echo saved $TPI_ATTEMPT
        while [ $TPI_ATTEMPT = 1 ]; do save || true; sleep 0.01; done; {gate("go-$TPI_JOB_ID")}"""
    until(lambda: frail.ssh("frail", "sinfo -h -p main -o '%D %t'") == "2 idle")
    job = frail.push(project, [train], retries=1, outputs=["model", "last", "log"])
    frail.await_log(job, "saved 1")
    node = frail.info(job)["node"]
    frail.engine("frail", "pause", node)
    frail.await_log(job, "saved 2")
    if back == "after the last":
        frail.ssh("frail", f"touch go-{job}")
        frail("job", "wait", job)
    frail.engine("frail", "unpause", node)
    until(lambda: not frail.ssh(node, f"pgrep -f '[t]pi.*{job}'", status=None))
    frail.ssh("frail", f"touch go-{job}")

    frail("job", "wait", job)
    frail("job", "pull", job)
    assert [(project / name).read_text()[-2:] for name in ("model", "last", "log")] == ["2\n"] * 3
