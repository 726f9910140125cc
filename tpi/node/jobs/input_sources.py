"""Where a job's inputs come from: checking that at its push, and linking their files into its record."""

import errno
import os
import posixpath
import stat
from pathlib import Path
from typing import NamedTuple

from tpi import text
from tpi.errors import BadInput, NotFound, NotYours
from tpi.files import lstat, make_parents, parents, permit, readlink, remove_tree, short_path, walk
from tpi.formats.job_inputs import SourcesRequest, WithInputs
from tpi.formats.job_record_parts import WithOutputs
from tpi.formats.job_status import Job, jobs_in
from tpi.node.jobs import copying, inputs, output_matching, sweeps, team_jobs
from tpi.node.jobs.inputs import Input
from tpi.node.jobs.records import COMPLETED, FINAL, Record, is_sweep

_MOST_HOPS = 40  # Of symlinks, as in Linux.


class Tree(NamedTuple):
    """Outputs, by their names."""

    files: dict[str, str]  # Where each is.
    links: dict[str, str]  # Each one's target, which is relative.
    folders: set[str]  # At least the empty ones.


def _outputs_of(source: Record) -> Tree:
    """The saved ones, or after its node died, what its working folders have of them."""
    if not (saved := source.saved_outputs()):
        found = output_matching.gather(source, source.read(WithOutputs)["spec"]["outputs"], unlock=True)
        return Tree(found.files, found.links, found.folders)
    tree = Tree({}, {}, set(saved.get("folders", ())))
    for entry in saved["entries"]:
        if "link" in entry:
            tree.links[entry["path"]] = entry["link"]
        else:
            tree.files[entry["path"]] = f"{source.outputs}/{entry['path']}"
    return tree


def _tree_in(folder: Path) -> Tree:
    tree = Tree({}, {}, set())
    for path, entry in walk(folder):
        if entry.is_symlink():
            tree.links[path] = readlink(f"{folder}/{path}")
        elif entry.is_dir():
            tree.folders.add(path)
        else:
            tree.files[path] = f"{folder}/{path}"
    return tree


def _resolved(path: str, links: dict[str, str]) -> str:
    for _ in range(_MOST_HOPS):
        if not (link := next((name for name in (path, *parents(path)) if name in links), None)):
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link), links[link]) + path.removeprefix(link))
    return path


def _part(whole: Tree, subpath: str) -> Tree:
    """What is at a subpath. A symlink that leads out of it, such as `best` to a checkpoint, brings what it leads to."""
    part, left = Tree({}, {}, set()), [_resolved(subpath, whole.links)]
    names = {left[0]: subpath}  # What each file or folder that is taken is called in the part.
    while left:
        name = names[top := left.pop()]
        if top in whole.files:
            part.files[name] = whole.files[top]
            continue
        files, links, folders = ([path for path in kind if f"{path}/".startswith(f"{top}/")] for kind in whole)
        part.files.update((name + path.removeprefix(top), whole.files[path]) for path in files)
        part.folders.update(name + path.removeprefix(top) for path in folders)
        for link in links:
            own, target = name + link.removeprefix(top), _resolved(link, whole.links)
            if taken := next((each for each in (target, *parents(target)) if each in names), None):
                there = names[taken] + target.removeprefix(taken)
                part.links[own] = posixpath.relpath(f"/{there}", f"/{posixpath.dirname(own)}")
            else:
                names[target] = own
                left.append(target)
    return part


def repeated_by(rerun_of: str | None) -> list[Record]:
    """The jobs that a rerun repeats, and whose inputs it keeps."""
    try:
        return sweeps.members(rerun_of) if rerun_of else []
    except NotFound:
        return []


def _locate(wanted: Input, earlier: list[Record]) -> tuple[Record, Tree]:
    """An input's files, and the job that has them. Raises BadInput if there are none."""
    for record in earlier:
        if wanted.kept_in(record).exists():
            return record, _tree_in(wanted.kept_in(record))
    source = Record.of(wanted.source)
    if not source.folder.is_dir():
        raise BadInput(f"{source.id} has been deleted")
    whole = _outputs_of(source)
    if not whole.files:
        raise BadInput(f"{source.id} saved no outputs")
    part = _part(whole, wanted.subpath) if wanted.subpath else whole
    if not any(part):
        raise BadInput(
            f"{source.id} has no output '{text.path(wanted.subpath)}'. {_what_it_has(whole, wanted.subpath)}"
        )
    return source, part


def _what_it_has(whole: Tree, subpath: str) -> str:
    """The names in the deepest folder of this subpath that there is."""
    for folder in (*(f"{parent}/" for parent in parents(subpath)), ""):
        inside = (path.removeprefix(folder) for kind in whole for path in kind if path.startswith(folder))
        if names := sorted({folder + path.partition("/")[0] for path in inside}):
            break
    return f"It has {text.some(map(text.path, names))}"


def take(record: Record, wanted: Input, rerun_of: str | None) -> None:
    """Link an input's files into a record, unless it has them. Another process may be doing the same."""
    if (kept := wanted.kept_in(record)).exists():
        return
    record.inputs.mkdir(exist_ok=True)
    draft, made = record.inputs / f"new-{os.urandom(4).hex()}", set[str]()
    try:
        holder, tree = _locate(wanted, repeated_by(rerun_of))
        draft.mkdir()
        for path in tree.folders:
            make_parents(draft, f"{path}/", made)
        for path, place in tree.files.items():
            make_parents(draft, path, made)
            _link_or_copy(place, f"{draft}/{path}", holder)
        for path, target in tree.links.items():
            make_parents(draft, path, made)
            with short_path(f"{draft}/{path}") as link:
                os.symlink(target, link)
        if not holder.folder.is_dir():
            raise BadInput(f"{holder.id} has been deleted")
        draft.rename(kept)
    except (BadInput, OSError):
        if not kept.exists():
            raise
    finally:
        remove_tree(draft)


def _link_or_copy(place: str, target: str, holder: Record) -> None:
    """An output that was never saved may be behind a symlink, in a place where it could still change."""
    found = lstat(place)
    if place.startswith(f"{holder.folder}/") and found.st_uid == os.geteuid():
        permit(place, stat.S_IRUSR)
        try:
            with short_path(place) as old, short_path(target) as new:
                return os.link(old, new)
        except OSError as error:
            if error.errno not in (errno.EMLINK, errno.EPERM, errno.EOPNOTSUPP, errno.EXDEV):
                raise
    copying.require_room(copying.room_for(found), holder.folder, f"A copy of {text.path(place)}")
    return copying.copy(place, target, found)


class Sources:
    """The jobs that a push's `inputs` name. Raises NotFound or BadInput for one that could never be had."""

    def __init__(self, request: SourcesRequest, cluster: str) -> None:
        self.jobs: dict[str, list[str]] = {}  # For the record's `sources`.
        self.awaited: list[str] = []
        self.warnings: list[str] = []
        self.room = 0  # For one job's copies, of the inputs that exist already.
        self._cluster, self._earlier = cluster, repeated_by(request["rerun_of"])
        self._is_copied = inputs.copy_chooser(request["spec"]["outputs"])
        for path, reference in request["spec"].get("inputs", {}).items():
            try:
                self.jobs[reference] = self._as_before(path, reference) or self._anew(path, reference)
            except (BadInput, NotFound) as error:
                raise type(error)(f"inputs: {text.path(path)}: {error}.") from None

    def _as_before(self, path: str, reference: str) -> list[str] | None:
        """A rerun has what the first job had, whatever has become of its sources."""
        for record in self._earlier:
            had = inputs.expand(path, reference, record.read(WithInputs).get("sources", {}).get(reference, []))
            if had and all(each.kept_in(record).exists() for each in had):
                for each in had:
                    self._measure(each)
                return [each.source for each in had]
        return None

    def _anew(self, path: str, reference: str) -> list[str]:
        jobs = self._jobs_of(reference.partition("/")[0])
        taken, unfinished, lacking = list[str](), list[str](), list[BadInput]()
        for job, wanted in zip(jobs, inputs.expand(path, reference, [job["id"] for job in jobs]), strict=True):
            if job["status"] not in FINAL:
                if not Record.of(job["id"]).read(WithOutputs)["spec"]["outputs"]:
                    raise BadInput(f"{job['id']} has no `outputs`, so it will save none")
                self.awaited.append(job["id"])
            else:
                try:
                    self._measure(wanted)
                except BadInput as error:
                    lacking.append(error)
                    continue
                if job["status"] != COMPLETED:
                    unfinished.append(f"{job['id']} ended as {job['status']}")
            taken.append(job["id"])
        if not taken:
            raise lacking[0]
        if unfinished:
            self.warnings.append(f"Input {text.path(path)} may be incomplete: {text.some(unfinished, 3)}.")
        if lacking:
            without = text.count(len(lacking), "job")
            self.warnings.append(f"Input {text.path(path)} is without {without} of its sweep: {lacking[0]}.")
        return taken

    def _jobs_of(self, named: str) -> list[Job]:
        try:
            if not is_sweep(named) and not Record.of(named).folder.is_dir():
                team_jobs.require_not_another_users(named)
            return jobs_in(sweeps.describe(named))
        except NotYours as error:
            whose = f"{named} is {error.owner}'s, and inputs come only from your own jobs"
            raise BadInput(f"{whose}. They can put its outputs on attached storage") from None
        except NotFound:
            kind = "sweep" if is_sweep(named) else "job"
            raise NotFound(f"you have no {kind} {named} on '{self._cluster}'. See `tpi job list`") from None

    def _measure(self, wanted: Input) -> None:
        for name, place in _locate(wanted, self._earlier)[1].files.items():
            inner = name.removeprefix(wanted.subpath) if wanted.subpath else f"/{name}"
            if self._is_copied(wanted.path + inner):
                self.room += copying.room_for(lstat(place))
