"""`tpi demo`: a cluster on this machine, a model trained on it, and the weights brought back."""

import shutil
from collections.abc import Callable
from pathlib import Path

import tpi
from tpi import api
from tpi.clusters import status
from tpi.errors import TpiError
from tpi.formats import providers
from tpi.jobs.progress import Reporter
from tpi.jobs.pull import Pulled
from tpi.lifecycle import cluster_stacks, power
from tpi.lifecycle.setup import setup
from tpi.workspace.folder import Workspace

CLUSTER = providers.DEFAULT
SHAPE = {"provider": providers.DEFAULT, "instance_type": "2xH100", "nodes": 2}
EXAMPLE = Path(tpi.__file__).parent / "examples/spirals"


def run(folder: Path, write: Callable[[bytes], object], reporter: Reporter) -> Pulled:
    """Run the example in `folder`, and leave the cluster up. Each run's outputs get a folder of their own.

    `write` gets the job's log.
    """
    setup(reporter.note, [providers.DEFAULT])
    _bring_up(Workspace.current(), reporter)

    folder.mkdir(parents=True, exist_ok=True)
    for source in EXAMPLE.iterdir():
        if source.suffix in (".py", ".toml", ".txt") and not (folder / source.name).exists():
            shutil.copyfile(source, folder / source.name)
    reporter.note(f"$ tpi job push {folder / 'train.tp.toml'} {CLUSTER} --listen")
    queued = api.push(folder / "train.tp.toml", CLUSTER, reporter=reporter)
    job = queued.follow(write)
    if job["status"] != "Completed":
        raise TpiError(f"The demo's job {job['id']} ended as {job['status']}: {job['reason']}.")

    target = folder / "runs" / job["id"]
    reporter.note(f"$ tpi job pull {job['id']} --to {target}")
    return queued.pull(to=target)


def _bring_up(workspace: Workspace, reporter: Reporter) -> None:
    if CLUSTER not in workspace.stack_ids():
        cluster_stacks.create(workspace, CLUSTER, SHAPE, reporter.note, confirm=lambda _: None)
        return
    cluster = status.info(workspace, CLUSTER)
    if cluster["provider"] not in (providers.DEFAULT, None):
        raise TpiError(f"The demo needs the id '{CLUSTER}', which is taken here. Run it after `tpi init DIR; cd DIR`.")
    if cluster["status"] == status.STOPPED:
        power.start(workspace, CLUSTER, reporter.note)
    elif cluster["status"] != status.RUNNING:
        cluster_stacks.create(workspace, CLUSTER, {}, reporter.note, confirm=lambda _: None)
