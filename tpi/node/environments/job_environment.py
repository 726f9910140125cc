"""A worker's environment from its beginning to its end, as the runner sees it."""

import contextlib
import logging
import os
import re
import shutil
from pathlib import Path

from tpi.errors import TpiError
from tpi.formats.installed import Installed
from tpi.formats.job_record import JobRecord
from tpi.node.environments import context, hooks, packages, python_versions, pythons, store, venvs
from tpi.node.environments.context import Context, State
from tpi.node.environments.waiting import CheckStop
from tpi.node.hardware import local_disk
from tpi.node.jobs.records import Attempt
from tpi.node.tolerated import Tolerated

log = logging.getLogger(__name__)

_tolerated = Tolerated(log, "A job's environment was not put away", OSError, TpiError)
_USES_CONDA = re.compile(r"(?<![\w/-])(conda|mamba) +(env +(create|update)|create|install)\b")
_BRINGS_CONDA = re.compile(r"miniconda|miniforge|mambaforge|anaconda\d|/opt/conda", re.I)


def create(job: JobRecord, attempt: Attempt, rank: int, scratch: Path, project: Path, check_stop: CheckStop) -> Context:
    """Make an empty environment. `project` has the job's files."""
    state = State(
        record=str(attempt.record.folder),
        attempt=attempt.number,
        rank=rank,
        push=job["sweep"]["id"] if "sweep" in job else job["id"],
        fresh=job.get("fresh", False),
        steps={},
        copy_of=None,
        stamp=0,
        files=0,
        is_known=True,
        has_synced=False,
        link=None,
        conda_name=None,
    )
    made = Context(scratch, state)
    venvs.create(made.prefix, pythons.wanted(job["spec"], project), check_stop)
    hooks.add_to_python(packages.site_packages(made.prefix)[0])
    made.folder.mkdir()
    state["files"], state["stamp"] = packages.count_files(made.prefix), store.stamp_now(scratch)
    made.write()
    return made


def enter(made: Context, job: JobRecord, project: Path, variables: dict[str, str]) -> dict[str, str]:
    """A job's variables, with its environment and the hooks in use."""
    scripts = python_versions.shell_text(job["spec"], project)
    has_conda = _BRINGS_CONDA.search(scripts) or shutil.which("conda", path=variables["PATH"])
    added = hooks.write(made.folder, conda=bool(_USES_CONDA.search(scripts)) and not has_conda)
    # With links to uv's cache, a job that changed a file would change it for the others.
    defaults = {"UV_CACHE_DIR": str(local_disk.downloads("uv")), "UV_LINK_MODE": "copy"}
    defaults |= python_versions.uv_variables(job["spec"], project)
    added["PATH"] = venvs.with_base(f"{made.folder}/bin:{made.prefix}/bin:{variables['PATH']}", made.prefix)
    return defaults | variables | added


def leave(job: JobRecord, attempt: Attempt, rank: int, scratch: Path) -> None:
    """Once the job's processes have ended: record what it had, and remove the link that its folder has to it."""
    with _tolerated:
        if not job["plan"]["image"]:
            ended = Context(scratch)
            ended.record_versions()
            link = ended.state["link"]
            with contextlib.suppress(OSError):  # The job has removed or replaced it.
                if link and os.readlink(link) == str(ended.prefix):
                    os.unlink(link)
        elif rank == 0:
            context.record(attempt, Installed(python=None, packages=packages.of_image(scratch / "root"), steps={}))


def give_back(scratch: Path) -> None:
    with _tolerated:
        Context(scratch).give_back()
