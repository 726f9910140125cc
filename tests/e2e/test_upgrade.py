"""What an earlier release made, and what is under way on it, is taken over whole by this one."""

import json
import os

import pytest

from tests.support import releases
from tests.support.client import Client, gate, new_key, until, write_files

pytestmark = pytest.mark.timeout(1200)

# Each rank checks every earlier shard and writes its own. The last attempt completes, and the second waits to fail.
TRAIN = """
import os, pathlib, sys, time
rank, attempt = int(os.environ["TPI_NODE_RANK"]), int(os.environ["TPI_ATTEMPT"])
home, folder = pathlib.Path.home(), pathlib.Path("checkpoints")

def shard(step, rank):
    return f"{step}/{rank}", f"{step}:{rank};".encode() * (5 << 20 if step == 1 else 1)

def wait_for(*names):
    while not all((home / name).exists() for name in names):
        time.sleep(0.1)

earlier = dict(shard(step, each) for step in range(1, attempt) for each in (0, 1))
lost = [name for name, data in earlier.items() if not (folder / name).exists() or (folder / name).read_bytes() != data]
print("attempt", attempt, "lacks", lost)
name, data = shard(attempt, rank)
(folder / name).parent.mkdir(parents=True, exist_ok=True)
(folder / name).write_bytes(data)
(home / f".saved-{attempt}-{rank}").touch()
wait_for(f".saved-{attempt}-0", f".saved-{attempt}-1", *([".fail"] if attempt == 2 else []))
sys.exit(attempt < 4)
"""
# It has a file open on each kind of storage, from before the upgrade until after it.
RUNNING = [
    "exec 3> /mnt/shared-data/open-$TPI_NODE_RANK 4> /mnt/object-models/open-$TPI_NODE_RANK 5> open-$TPI_NODE_RANK",
    "for file in 3 4 5; do echo before >&$file; done; echo kept > /dev/shm/$TPI_JOB_ID",
    f"echo waiting; {gate('.upgraded')}; for file in 3 4 5; do echo after >&$file; done; cat /dev/shm/$TPI_JOB_ID",
]
LIMITS = {"gpus": 2, "priority": 5, "time": "2h"}
# Jobs that are not tpi's. The first runs from before the upgrade, and starts a step after it.
SBATCH = "sbatch --parsable --mem=100 --output=%x.out"
PLAIN_RUNNING = f"{SBATCH} -J through -p p5 -N2 --wrap 'echo begun; {gate('.upgraded')}; srun hostname | sort'"
PLAIN_QUEUED = f"{SBATCH} -J behind -p p2-keep --gpus=1 --wrap 'echo $CUDA_VISIBLE_DEVICES'"
SESSION = f"srun -J session -p p5 --mem=100 sh -c 'echo begun; {gate('.upgraded')}; echo ended'"
NODES = ("c-jumphost", "c-0", "c-1")
STACKS = ("data", "models", "old-jobs", "c")


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_far_as(old, new):
    """`new`, less the keys that `old` did not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def containers(tpi):
    """Differs once a node or a bucket's server has been replaced or restarted."""
    engine = tpi.machines("c").engine
    servers = [
        name
        for found in tpi.identities()
        if "storage" in found
        for name in engine.labelled("container", f"tpi.storage={found['uuid']}")
    ]
    names = [*map(tpi.machines("c").name, NODES), *sorted(servers)]
    return {name: engine.call("inspect", "--format={{.Id}} {{.State.StartedAt}}", name) for name in names}


def slurms_queue(tpi):
    return dict(row.split(" ", 1) for row in tpi.ssh("c", "sudo squeue --all -h -o '%i %T %P'").splitlines())


def of_job(tpi, job, folder):
    tpi("job", "pull", job, "--to", folder / "outputs")
    tpi("job", "pull", job, "--source", "--to", folder / "source")
    return tpi.info(job), tpi.log(job), tree(folder)


def assert_unchanged(before, after):
    assert (as_far_as(before[0], after[0]), *after[1:]) == before


def stored(tpi, storage, folder):
    tpi("storage", "cp", f"{storage}:", folder / storage)
    return tree(folder / storage)


@pytest.fixture(params=releases.RELEASES)
def old(request, tmp_path):
    """The release's operator of `c`, a jumphost and two workers with a volume, a bucket and an archive."""
    client = Client(tmp_path / "home", program=releases.install(request.param))
    client("init", "workspace")
    client = client.but(cwd=client.home / "workspace")
    client.edit_stack("data", "tpi:storage", size_gb=1)
    for bucket in ("models", "old-jobs"):
        client.edit_stack(bucket, "tpi:storage", type="object")
    shape = {"instance_type": "1xH100", "nodes": 2, "storage": ["data", "models"], "archive": "old-jobs"}
    client.edit_stack("c", **shape, users={"ada": {"keys": new_key(client.home / "ada"), "limits": LIMITS}})
    try:
        for storage in STACKS[:-1]:
            client("storage", "create", "--no-input", "--name", storage)
        client("cluster", "create", "--no-input", "--name", "c")
        yield client
    finally:
        client.clean_up()


def test_an_update_replaces_nothing_and_loses_nothing(old, project, tmp_path):
    new = Client(old.home, old.cwd)
    old_ada, new_ada = (each.but(TPI_SSH_KEY=old.home / "ada") for each in (old, new))
    upload = write_files(tmp_path / "upload", {"weights": os.urandom(1 << 20), "naïve dir/a b": "text"})
    for storage in ("data", "models"):
        old("storage", "cp", upload, f"{storage}:")

    write_files(project, {"train.py": TRAIN})
    both = "mkdir out; echo rank $TPI_NODE_RANK | tee out/same-name out/shard-$TPI_NODE_RANK"
    completed = old_ada.push(project, [both, "true"], nodes=2, outputs="out", title="Done", tags=["old"])
    failed = old_ada.push(project, ["echo notes | tee ~/notes partial", "exit 3"], outputs="partial")
    assert [old_ada.finish(job)["status"] for job in (completed, failed)] == ["Completed", "Error"]

    keys = {"nodes": 2, "framework": "pytorch", "retries": 3, "retry_on": "error", "outputs": "checkpoints"}
    resumed = old_ada.push(project, ["python train.py"], **keys)
    old_ada.await_log(resumed, "attempt 2")
    running = old.push(project, RUNNING, nodes=2, gpus=1, cpus=4, memory="4GB", priority=6, outputs="open-*")
    old_ada.ssh("c", "touch .fail")
    until(lambda: old.log(running).count("waiting") == 2)
    plain = [old_ada.ssh("c", command) for command in (PLAIN_RUNNING, PLAIN_QUEUED)]
    session = old_ada.start("ssh", "c", "--", SESSION)
    assert session.stdout.readline() == b"begun\n"
    until(lambda: old_ada.ssh("c", "cat through.out", status=None) == "begun")
    queued = old_ada.push(project, ["cat ~/notes /mnt/shared-data/*/'a b' /mnt/object-models/*/'a b'"])
    chained = old.push(project, ["cat /mnt/shared-data/open-*"], after=running)
    until(lambda: [each["status"] for each in old_ada.info(resumed)["attempts"]] == ["Error", "Error", "Pending"])
    until(lambda: all(f"{job}.json" in old("storage", "ls", "old-jobs", "-r").out for job in (completed, failed)))

    jobs = {job: of_job(old_ada, job, tmp_path / "before" / job) for job in (completed, failed)}
    assert jobs[completed][2]["outputs/node-1/out/same-name"] == b"rank 1\n"
    archive = {path: data for path, data in stored(old, "old-jobs", tmp_path / "before").items() if "jobs/" in path}
    statuses = {job["id"]: job["status"] for job in old.json("job", "list", "--org")}
    assert [statuses[job] for job in (running, queued, chained)] == ["Running", "Pending", "Pending"]
    machines, files, resources = containers(old), tree(old.cwd / "stacks"), {name: old.state(name) for name in STACKS}

    queue = slurms_queue(old)
    assert [queue[job] for job in plain] == ["RUNNING p5", "PENDING p2-keep"]

    assert {job["id"]: job["status"] for job in new.json("job", "list", "--org")} == statuses
    for stack in STACKS:
        changes = json.loads(new.pulumi("preview", "--stack", stack, "--json").out)["changeSummary"]
        assert set(changes) <= {"same", "update", "create"}, stack
        new.up(stack)
        assert new.state(stack).keys() >= resources[stack].keys()
    assert (containers(new), tree(old.cwd / "stacks")) == (machines, files)
    listed = {job["id"]: job["status"] for job in new.json("job", "list", "--org")}
    assert listed.items() >= (statuses | {f"slurm-{plain[0]}": "Running", f"slurm-{plain[1]}": "Pending"}).items()
    assert slurms_queue(new) == queue
    assert {new.ssh(node, "sinfo --version").split()[1][:5] for node in NODES} == {"22.05"}
    for beyond in ("--partition=p6", "--time=3:00:00"):
        assert "Batch job submission failed" in new_ada.ssh("c", f"sbatch {beyond} --wrap true 2>&1", status=1)

    new.ssh("c", "touch .upgraded")
    new_ada.ssh("c", "touch .upgraded")
    assert (session.stdout.read(), session.wait()) == (b"ended\n", 0)
    log = new("job", "listen", running).out
    assert sorted(log.splitlines()) == ["[0] kept", "[0] waiting", "[1] kept", "[1] waiting"]
    written = {f"open-{rank}": b"before\nafter\n" for rank in (0, 1)}
    new("job", "pull", running, "--to", tmp_path / "running")
    assert tree(tmp_path / "running") == written
    assert new("job", "listen", chained).out == "before\nafter\n" * 2
    assert new_ada("job", "listen", queued).out == "notes\ntexttext"

    assert sorted(new_ada("job", "listen", resumed).out.splitlines()) == [
        f"[{rank}] attempt {attempt} lacks []" for rank in (0, 1) for attempt in (1, 2, 3, 4)
    ]
    new_ada("job", "pull", resumed, "--to", tmp_path / "resumed")
    assert tree(tmp_path / "resumed") == {
        f"checkpoints/{step}/{rank}": f"{step}:{rank};".encode() * (5 << 20 if step == 1 else 1)
        for step in (1, 2, 3, 4)
        for rank in (0, 1)
    }

    states = f"sacct --allocations --noheader --parsable2 --format=User,State --jobs={','.join(plain)}"
    until(lambda: new_ada.ssh("c", states).split() == ["ada|COMPLETED"] * 2)
    assert new_ada.ssh("c", "cat through.out behind.out").split() == ["begun", "c-0", "c-1", "0"]

    for job, before in jobs.items():
        assert_unchanged(before, of_job(new_ada, job, tmp_path / "after" / job))
    again = new_ada("job", "rerun", failed, "--listen", status=10).out
    assert again.splitlines()[1:] == ["notes"]
    (warning,) = new_ada.finish(new_ada.push(project, ["true"], ports=8888))["warnings"]
    assert "`tpi cluster replace c-" in warning  # Its containers cannot filter packets.
    assert new("plan", "--detailed-exitcode").out == "No changes.\n"
    assert containers(new) == machines

    for node in NODES:  # rclone's mount of the bucket gives way once the node is free.
        until(lambda node=node: "/mnt/object-models fuse.tpi " in new.ssh(node, "cat /proc/mounts"))

    leftovers = new.leftovers("c")
    new("cluster", "destroy", "c", "--no-input")
    assert leftovers() == []
    for storage in ("data", "models"):
        assert stored(new, storage, tmp_path / "after") == tree(upload) | written
    assert stored(new, "old-jobs", tmp_path / "after").items() >= archive.items()
    for job, (info, log, pulled) in jobs.items():
        archived = of_job(new_ada, job, tmp_path / "archived" / job)
        assert (archived[0]["status"], *archived[1:]) == (info["status"], log, pulled)
