"""What exists on the state volume and nowhere else. Root asks, and each owner's own process reads their files."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from tpi import text
from tpi.errors import TpiError
from tpi.formats import layout, parsing
from tpi.formats.archive import ExtraFilesNote, ExtraFilesSummary, UnsavedData, UnsavedDataReport, UnsavedFiles
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Empty
from tpi.node import PROTOCOL
from tpi.node.jobs import archive_status, records
from tpi.node.jobs.extra_files import HOME
from tpi.node.system import machine_env
from tpi.node.system.stderr import last_line

NOTES = layout.KEYS / "archived-rest"  # For each home and job, what the archive has of it. File names are private.
_COUNT_FOR = 10  # Seconds for each person's home, and for their jobs, after which a count is only a lower bound.
_AT_ONCE = 1000
_OWN = (
    layout.HOMES,
    layout.JOBS,
    layout.UPLOADS,
    layout.KEYS,
    layout.RUNTIMES,
    layout.SLURM_STATE,
    layout.ACCOUNTING,
    layout.CLUSTER,
    layout.BACKUP,
)


@contextlib.contextmanager
def as_owner(
    user: str, *verb: str, stdin: IO[bytes] | None = None, pass_fds: Collection[int] = ()
) -> Iterator[IO[bytes]]:
    """Run `tpi-node VERB` as a user, who may no longer have an account, and give its output."""
    uid, command = (layout.JOBS / user).lstat().st_uid, [layout.COMMAND, str(PROTOCOL), *verb]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            pass_fds=pass_fds,
            env=machine_env.FIXED,
            cwd="/",
            user=uid,
            group=uid,
            extra_groups=[layout.USERS_GID],
        ) as process:
            assert process.stdout
            yield process.stdout
        if process.returncode:
            raise TpiError(last_line(errors) or f"`tpi-node {verb[0]}` failed")


def users() -> list[str]:
    return sorted(os.listdir(layout.JOBS))


def jobs_of(user: str) -> list[str]:
    return sorted(filter(records.JOB_ID.fullmatch, os.listdir(layout.JOBS / user)))


def strays() -> list[str]:
    """What someone with sudo has put on the state volume beside the homes and jobs."""
    own = {path.name for path in _OWN} | {"lost+found", ".snapshot"}
    found = [path for path in layout.STATE.iterdir() if path.name not in own]
    found = [path for path in found if path != layout.MODULES or any(path.glob("*"))]
    found += [path for path in layout.HOMES.iterdir() if not (layout.JOBS / path.name).exists()]
    return sorted(text.path(str(path)) for path in found if not path.name.startswith(".new-"))


def note_file(user: str, part: str) -> Path:
    return NOTES / f"{user}.{part}"


def note(cluster: Descriptor, user: str, part: str) -> ExtraFilesNote | None:
    """What this cluster's archive has of a home, or of a job's extra files."""
    found = parsing.read(ExtraFilesNote, note_file(user, part))
    return found if found and cluster.archive and found["archive"] == cluster.archive["uuid"] else None


def survey(user: str, parts: list[str], within: float | None = None) -> dict[str, ExtraFilesSummary]:
    """A summary of a user's HOME and of the extra files of these jobs, less any that has been deleted.

    With `within`, this changes nothing, and leaves out what it has no time for.
    """
    found: dict[str, ExtraFilesSummary] = {}
    verb = ["survey"] if within is None else ["glance", str(time.time() + within)]
    for start in range(0, len(parts), _AT_ONCE):
        with as_owner(user, *verb, user, *parts[start : start + _AT_ONCE]) as lines:
            found |= dict(parsing.loads(tuple[str, ExtraFilesSummary], line, f"The survey of {user}") for line in lines)
    return {part: found[part] for part in parts if part in found}


def is_archived(cluster: Descriptor, user: str, part: str, summary: ExtraFilesSummary) -> bool:
    """Whether the archive has these files as they are now."""
    archived = note(cluster, user, part)
    return archived is not None and archived["fingerprint"] == summary["fingerprint"]


def report(_: Empty) -> UnsavedDataReport:
    """For each person, what a destroy would take."""
    cluster, people, whole = Descriptor.read(layout.DESCRIPTOR), dict[str, UnsavedData](), True
    for user in users():
        jobs = jobs_of(user)
        found = survey(user, [HOME], _COUNT_FOR) | survey(user, jobs, _COUNT_FOR)
        whole &= len(found) > len(jobs) and all(summary["whole"] for summary in found.values())
        lost = {
            part: UnsavedFiles(
                files=summary["files"],
                size=summary["size"],
                largest=summary["largest"],
                unreadable=summary["unreadable"],
            )
            for part, summary in found.items()
            if summary["unreadable"] or (summary["files"] and not is_archived(cluster, user, part, summary))
        }
        home = lost.pop(HOME, None)
        people[user] = {
            "home": home,
            "home_size": home["size"] if home else 0,
            "jobs_with_outputs": sum(
                _has_outputs(user, job) and not archive_status.has(cluster, user, job) for job in jobs
            ),
            "written": lost,
        }
    return {"people": people, "whole": whole, "strays": strays()}


def _has_outputs(user: str, job: str) -> bool:
    """Whether a job has saved any output. This follows no symlink, since the folder is a user's."""
    flags, parent = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, None
    with contextlib.ExitStack() as stack:
        for name in (str(layout.JOBS / user), job, "outputs"):
            try:
                parent = os.open(name, flags, dir_fd=parent)
            except OSError:  # It is missing, or is no folder.
                return False
            stack.callback(os.close, parent)
        return bool(os.listdir(parent))
