"""Which files a job's `outputs` choose, in all its working folders.

A symlink to another output stays a symlink, and one to any other file counts as that file. One to a folder counts as
that folder if the folder is the job's, or if a pattern names the link or leads through it. A link that merely lies
among the outputs and leads elsewhere, as to a dataset, is left out with a warning.

What is in a virtual environment is chosen only by a pattern that names the environment, or a folder above it.
"""

import collections
import contextlib
import errno
import functools
import os
import re
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tpi.files import lstat, parents, readlink, short_path, walk
from tpi.formats import layout, manifest
from tpi.formats.job_record_parts import WithVolumes
from tpi.node.jobs import credential_outputs, patterns
from tpi.node.jobs.installed_files import Environments
from tpi.node.jobs.records import Record
from tpi.node.jobs.workdirs import FileTree, WorkingFolder

_AN_ENVIRONMENT = "it is a virtual environment. Name it in `outputs` to save its files"
_WILD = "*?."  # A pattern of only these, such as `*.*`, does not name `.venv`.
_OF_GIT = re.compile(r"(^|/)\.git(/|$)|^\.git_archival\.txt$")


class Matches(NamedTuple):
    """What a job's `outputs` choose, by the names that they are saved under."""

    files: dict[str, str]  # Where each is.
    links: dict[str, str]  # Each one's target.
    folders: set[str]  # The empty ones.
    unmatched: list[str]
    left_out: dict[str, OSError | str]  # Why.


class _Link(NamedTuple):
    path: str
    place: str
    chosen: bool
    named: bool


def find(
    work: Path,
    wanted: list[str],
    is_passed_over: Callable[[str], bool] = lambda _: False,
    *,
    siblings: Sequence[Path] = (),
    volumes: Mapping[str, str] = {},
    unlock: bool = False,
) -> Matches:
    """What the patterns choose in one folder.

    A matched folder brings all that is in it, except what a `!` pattern takes out again.
    `siblings` are the job's other folders, and `volumes` says where what the job saw at each path really is.
    """
    return _Search(wanted, [work, *siblings], is_passed_over, volumes, unlock).run()


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _ways_to(rule: patterns.Rule) -> list[patterns.Rule]:
    """Patterns for the folders that a pattern such as `runs/*/best.pt` leads through."""
    parts = rule.text.strip().strip("/").split("/")
    if not rule.anchored or parts[0] == "**":
        return []
    return patterns.parse("/" + "/".join(parts[:length]) for length in range(1, len(parts)))


def _whole_folders(rules: list[patterns.Rule]) -> list[patterns.Rule]:
    """`/out/` for a pattern such as `out/**` or `out/*`, which asks for all that is in that folder."""
    matches = (re.fullmatch(r"(.*?[^/])(/\*+)+/?", rule.text.strip()) for rule in rules if not rule.negated)
    folders = (match[1].lstrip("/") for match in matches if match)
    return patterns.parse(f"/{folder}/" for folder in folders if folder.rpartition("/")[2].strip(_WILD))


def _mentions(rule: patterns.Rule, name: str) -> bool:
    """Whether a pattern leads through a folder of this name, as `.venv/lib/**` does and `*/lib/**` does not."""
    steps = [step for step in rule.text.strip().strip("/").split("/")[:-1] if step.strip(_WILD)]
    return bool(patterns.last_match(patterns.parse(steps), name, True))


class _Search:
    """One walk of a working folder, and then of what its chosen symlinks lead to."""

    def __init__(
        self,
        wanted: list[str],
        folders: list[Path],
        is_passed_over: Callable[[str], bool],
        volumes: Mapping[str, str],
        unlock: bool,
    ) -> None:
        self._rules = patterns.parse(wanted)
        self._unmatched = [rule for rule in self._rules if not rule.negated]
        self._ways = [way for rule in self._unmatched for way in _ways_to(rule)]
        self._work, self._own = str(folders[0]), [os.path.realpath(folder) for folder in folders]
        self._is_passed_over, self._volumes, self._unlock = is_passed_over, volumes, unlock
        self._found = Matches({}, {}, set(), [], {})
        self._names: dict[str, str] = {}  # Of the chosen files and folders, by their real paths.
        self._links = collections.deque[_Link]()
        self._passed: set[str] = set()
        self._rules_within = functools.cache(self._rules_for_environment)

    def run(self) -> Matches:
        if self._rules:
            self._walk("", self._work, self._own[0], False)
        while self._links:
            link = self._links.popleft()
            try:
                self._follow(link)
            except OSError as error:
                if link.chosen:
                    self._found.left_out[link.path] = error
        files, unmatched = dict(sorted(self._found.files.items())), [rule.text for rule in self._unmatched]
        return self._found._replace(files=files, unmatched=unmatched)

    def _walk(self, prefix: str, root: str, real: str, root_chosen: bool) -> None:
        chosen_folders = {""} if root_chosen else set()
        # On the way to `data/stats.json`, neither `*.json` nor the size of what else is in `data` may matter.
        only_ways = bool(prefix) and not root_chosen
        anchored = [rule for rule in self._rules if rule.negated or _ways_to(rule)]
        environments, closed = Environments([real]), set[str]()

        def on_error(folder: str, error: OSError) -> None:
            self._found.folders.discard((prefix + folder).rstrip("/"))
            if folder in chosen_folders or error.errno != errno.EACCES:
                self._found.left_out[(prefix + folder).rstrip("/") or "."] = error

        def enter(folder: str) -> bool:
            if closed and environments.holding(place := f"{real}/{folder}", True) in closed - {place}:
                return False
            return not only_ways or folder in chosen_folders or self._is_a_way(prefix + folder)

        for inner, entry in walk(root, on_error, enter=enter, unlock=self._unlock and self._is_own(real)):
            self._found.folders.discard((path := prefix + inner).rpartition("/")[0])
            if self._is_passed_over(path):
                continue
            is_folder, in_chosen = entry.is_dir(follow_symlinks=False), inner.rpartition("/")[0] in chosen_folders
            as_folder = is_folder or (entry.is_symlink() and self._leads_to_a_folder(f"{real}/{inner}"))
            rules = anchored if only_ways and not in_chosen else self._rules
            rule = patterns.last_match(rules, path, as_folder)
            chosen = not rule.negated if rule else in_chosen
            if chosen and (holder := environments.holding(f"{real}/{inner}", is_folder)):
                name = prefix + holder.removeprefix(f"{real}/")
                if (within := self._rules_within(name)) is not None:
                    rules, rule = within, patterns.last_match(within, path, as_folder)
                    chosen = not rule.negated if rule else in_chosen and path != name
                    if all(each.negated for each in within):
                        closed.add(holder)
                        self._note_environment(name)
            if rule:
                self._note_matches(rules, path, as_folder)
            if entry.is_symlink():
                is_a_way = as_folder and self._is_a_way(path)
                if chosen or is_a_way:
                    self._links.append(_Link(path, f"{real}/{inner}", chosen, is_a_way or self._is_named(path)))
            elif chosen and (is_folder or entry.is_file()):
                self._names.setdefault(f"{real}/{inner}", path)
                if is_folder:
                    chosen_folders.add(inner)
                    self._found.folders.add(path)
                else:
                    self._found.files[path] = f"{root}/{inner}"
            elif chosen:
                self._found.left_out[path] = "it is a pipe, a socket or a device"

    def _rules_for_environment(self, folder: str) -> list[patterns.Rule] | None:
        """The patterns that count in an environment, or None if it is asked for as any other folder is."""
        whole, folders = _whole_folders(self._rules), (folder, *parents(folder))
        if any(self._is_named(each, _WILD) or patterns.last_match(whole, each, True) for each in folders):
            return None
        return [rule for rule in self._rules if rule.negated or _mentions(rule, folder.rpartition("/")[2])]

    def _note_environment(self, folder: str) -> None:
        if not ((rule := patterns.last_match(self._rules, folder, True)) and rule.negated):
            self._found.left_out[folder] = _AN_ENVIRONMENT

    def _note_matches(self, rules: list[patterns.Rule], path: str, is_folder: bool) -> None:
        if self._unmatched:
            encoded = os.fsencode(path)
            self._unmatched = [r for r in self._unmatched if r not in rules or not r.matches(encoded, is_folder)]

    def _is_a_way(self, path: str) -> bool:
        return bool(patterns.last_match(self._ways, path, True))

    def _is_named(self, path: str, wild: str = "*") -> bool:
        """Whether it is named by more than a pattern such as `*` or `out/*`, which takes whatever is there."""
        naming = [rule for rule in self._rules if rule.text.strip().rstrip("/").rpartition("/")[2].strip(wild)]
        return bool((rule := patterns.last_match(naming, path, True)) and not rule.negated)

    def _is_own(self, real: str) -> bool:
        return any(_is_within(real, folder) for folder in self._own)

    def _resolve(self, link: str) -> str:
        with short_path(link) as short, contextlib.suppress(FileNotFoundError):
            os.stat(short)  # The kernel gives up on a long chain of links, and `realpath` would not.
        real = os.path.realpath(os.path.join(os.path.dirname(link), readlink(link)))
        for inside in sorted(self._volumes, reverse=True):
            if _is_within(real, inside):
                return os.path.realpath(self._volumes[inside] + real[len(inside) :])
        return real

    def _leads_to_a_folder(self, link: str) -> bool:
        try:
            with short_path(self._resolve(link) if self._volumes else link) as short:
                return os.path.isdir(short)
        except OSError:
            return False

    def _follow(self, link: _Link) -> None:
        real, reason = self._resolve(link.place), f"it is a symlink to {readlink(link.place)}"
        if link.chosen and real in self._names:
            self._found.links[link.path] = os.path.relpath(f"/{self._names[real]}", f"/{os.path.dirname(link.path)}")
            return
        try:
            mode = lstat(real).st_mode
        except FileNotFoundError:
            self._leave_out(link, f"{reason}, which does not exist")
            return
        if stat.S_ISREG(mode):
            self._found.files[link.path] = real
        elif not stat.S_ISDIR(mode) or _is_within(link.place, real) or _is_within(self._own[0], real):
            self._leave_out(link, reason)
        elif not link.named and not self._is_own(real):
            self._leave_out(link, f"{reason}, whose files stay there. Name it in `outputs` to save a copy")
        elif link.chosen:
            self._names[real] = link.path
            self._walk(f"{link.path}/", real, real, True)
        elif link.place not in self._passed:
            self._passed.add(link.place)
            self._walk(f"{link.path}/", real, real, False)

    def _leave_out(self, link: _Link, why: str) -> None:
        if link.chosen:
            self._found.left_out[link.path] = why


def _is_pushed_git(work: WorkingFolder, path: str) -> bool:
    """Whether this came with the push for git's sake. In a worktree, a pull could not even put it back."""
    if ".git" not in path or not _OF_GIT.search(path) or path not in work.pushed:
        return False
    return work.pushed[path].kind == manifest.FOLDER or not work.owns(path)


def gather(record: Record, wanted: list[str], *, unlock: bool = False) -> Matches:
    """The outputs of all workers. One whose name another has written to goes under `node-RANK/`."""
    first, *others = works = WorkingFolder.all(record)
    mounted = record.read(WithVolumes)["plan"]["volumes"]
    volumes = {volume["path"]: f"{volume['mount']}/{volume['folder']}" for volume in mounted}
    if record.inputs.exists():  # For links that the job made to its inputs. A login node may lack their mount.
        volumes[str(layout.READ_ONLY_STATE)] = str(layout.STATE)
    screen = credential_outputs.CredentialFilter(first, wanted)
    wants_git = any(".git" in pattern and not pattern.startswith("!") for pattern in wanted)

    def find_in(work: WorkingFolder) -> Matches:
        siblings = [each.folder for each in works]

        def is_passed_over(path: str) -> bool:
            return work.is_borrowed(path) or (not wants_git and _is_pushed_git(work, path))

        found = find(work.folder, wanted, is_passed_over, siblings=siblings, volumes=volumes, unlock=unlock)
        for path in [path for path, place in found.files.items() if screen.withholds(work, path, place)]:
            del found.files[path]
            if path not in screen.sent:
                found.left_out[path] = credential_outputs.REASON
        return found

    whole, names = find_in(first), FileTree()
    if not others:
        return whole
    for path, place in whole.files.items():
        names.add(path, place)
    links = {path: (first.place(path), target) for path, target in whole.links.items()}
    for path, (place, _) in links.items():
        names.add(path, place)
    for work in others:
        found = find_in(work)
        whole.unmatched[:] = [pattern for pattern in whole.unmatched if pattern in found.unmatched]
        whole.left_out.update(found.left_out)
        whole.folders.update(found.folders - first.pushed.keys())
        own = ((path, place) for path, place in found.files.items() if place != work.place(path) or work.owns(path))
        names.merge(first, work, own)
        for path, target in found.links.items():
            if work.owns(path) and names.is_free(path):
                links[path] = work.place(path), target
                names.add(path, work.place(path))
    # A link that was only pushed gives way to another worker's file.
    kept = {path: target for path, (place, target) in links.items() if names.places[path] == place}
    files = {name: place for name, place in names.places.items() if name not in kept}
    return whole._replace(files=files, links=kept, folders=set(filter(names.is_free, whole.folders)))
