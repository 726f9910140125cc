"""Outputs that a symlink leads to on a node's own disk or memory, such as in `$TPI_SCRATCH`, which go with the job.

Each worker copies its own to the state volume. Once all have ended, the coordinator puts them in the links' place.
"""

import filecmp
import os
import shutil
import subprocess
from pathlib import Path

from tpi.files import make_parents, parents, remove_tree, short_path, walk
from tpi.formats import layout
from tpi.formats.job_record import JobRecord, Plan
from tpi.node.hardware import local_disk
from tpi.node.jobs import output_matching
from tpi.node.jobs.records import Attempt

_TEMPORARY = (Path("/tmp"), Path("/dev/shm"))


def hold(shell: int, plan: Plan) -> dict[str, int]:
    """A descriptor for each of the job's folders in memory, which would go with the last process of its sandbox."""
    return {path: os.open(f"/proc/{shell}/root{path}", os.O_RDONLY) for path in plan["scratch_mb"]}


def rescue(job: JobRecord, work: Path, scratch: Path, held: dict[str, int], kept: Path) -> None:
    """Copy to `kept` the outputs that links in `work` lead to, and that would go with the job. `held` is `hold`'s."""
    if not job["spec"]["outputs"]:
        return
    links = {path: os.path.realpath(f"{work}/{path}") for path, entry in walk(work) if entry.is_symlink()}
    places = _real_places(job["plan"], scratch)
    for path, descriptor in held.items():
        places[path] = str(scratch / f"memory-{descriptor}")
        if any(Path(target).is_relative_to(path) for target in links.values()):
            subprocess.run(["cp", "--archive", f"/proc/{os.getpid()}/fd/{descriptor}/.", places[path]], check=True)
    roots = [root.resolve() for root in (scratch, *_TEMPORARY)]
    local_links = {
        path for path, target in links.items() if any(map(_outside_sandbox(target, places).is_relative_to, roots))
    }
    if not local_links:
        return

    def is_local(name: str) -> bool:
        return not local_links.isdisjoint([name, *parents(name)])

    found = output_matching.find(work, job["spec"]["outputs"], siblings=roots, volumes=places, unlock=True)
    made: set[str] = set()
    kept.mkdir()
    for empty in filter(is_local, found.folders):
        make_parents(kept, f"{empty}/", made)
    for name in filter(is_local, [*found.files, *found.links]):
        make_parents(kept, name, made)
        with short_path(f"{kept}/{name}") as copy:
            if name in found.links:
                os.symlink(found.links[name], copy)
            elif os.access(found.files[name], os.R_OK):
                shutil.copy2(found.files[name], copy)


def _real_places(plan: Plan, scratch: Path) -> dict[str, str]:
    """Where the paths that the job saw really are."""
    places = {volume["path"]: f"{volume['mount']}/{volume['folder']}" for volume in plan["volumes"]}
    if plan["image"]:
        unchanged = map(str, (*_TEMPORARY, layout.STATE, local_disk.local().resolve(), "/mnt"))
        places = {"/": f"{scratch}/root/"} | {path: path for path in unchanged} | places
    return places


def _outside_sandbox(path: str, places: dict[str, str]) -> Path:
    point = max((point for point in places if Path(path).is_relative_to(point)), default=None)
    return Path(places[point], Path(path).relative_to(point)).resolve() if point else Path(path)


def put_in_place(attempt: Attempt, rank: int, work: Path) -> None:
    """Replace the links in `work` by the files that a worker has rescued.

    Where two nodes of one folder wrote different files of one name, the later goes under `node-RANK/` beside it.
    """
    kept, made = attempt.kept(rank), set[str]()
    for name, entry in list(walk(kept)):
        with short_path(f"{work}/{name}") as place, short_path(f"{kept}/{name}") as copy:
            if os.path.islink(place):
                os.unlink(place)
            if entry.is_dir(follow_symlinks=False):
                os.makedirs(place, exist_ok=True)
            elif not os.path.exists(place):
                os.rename(copy, place)
            elif not entry.is_symlink() and not filecmp.cmp(copy, place, shallow=False):
                aside = str(Path(name).parent / f"node-{rank}" / entry.name)
                make_parents(work, aside, made)
                os.rename(copy, work / aside)
    remove_tree(kept)
