"""Where a push comes from: which project, which commit, and whether what is pushed differs from that commit."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tpi import paths
from tpi.files import parents, write_atomic
from tpi.formats.job_record import GitState, Origin
from tpi.jobs import git
from tpi.jobs.walk import PARTIAL_PULLS
from tpi.node.jobs import credentials, patterns
from tpi.spec.job import JobSpec

_STATUS = ["status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-unormal", "--", "."]
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}  # By the kind of a line of that.
_LEFT_BY_RUNS = [PARTIAL_PULLS, "__pycache__/", "*.egg-info/", f"j-{'[a-z0-9]' * 12}/"]  # The last: a sweep's pull.
_CODE = (".py", ".sh")
_MOST_ARGUMENTS = 200


def _digest(*parts: object) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:16]


class Inquiry:
    """Has git look at a project while the push walks it. Outside a repository, no git runs."""

    def __init__(self, root: Path, spec: JobSpec) -> None:
        self._root, self._spec = root, spec
        self._repository = git.around(root)
        self._prefix = (
            "".join(f"{name}/" for name in root.parts[len(self._repository.top.parts) :]) if self._repository else ""
        )
        self._status = git.Question(root, *_STATUS) if self._repository else None

    def __enter__(self) -> "Inquiry":
        return self

    def __exit__(self, *_: object) -> None:
        if self._status:
            self._status.drop()

    def origin(self) -> Origin:
        """Ask once, as late as can be."""
        state = self._state()
        if not state or not self._repository:
            return {"project": _digest(self._root), "git": None}
        first = state["commit"] and _first_commit(self._repository, state["commit"])
        return {"project": _digest(first or self._repository.common, self._prefix), "git": state}

    def _state(self) -> GitState | None:
        if not self._status:
            return None
        if (status := self._status.answer()) is None:
            return self._head_alone() if self._status.timed_out else None
        lines = status.split("\0")
        headers = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
        commit, branch = headers.get("branch.oid", "(initial)"), headers.get("branch.head", "(detached)")
        dirty = commit == "(initial)" or self._is_dirty(lines)
        if self._prefix and not dirty and not git.ask(self._root, "rev-parse", "--verify", "-q", "HEAD:./"):
            return None  # The repository ignores this folder, so its commit says nothing of it.
        return {
            "commit": None if commit == "(initial)" else commit,
            "branch": None if branch == "(detached)" else branch,
            "dirty": dirty,
        }

    def _head_alone(self) -> GitState | None:
        if not (head := git.ask(self._root, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")):
            return None
        commit, _, name = head.partition("\n")
        return {"commit": commit, "branch": None if name == "HEAD" else name.removeprefix("refs/heads/"), "dirty": None}

    def _is_dirty(self, lines: list[str]) -> bool | None:
        folders = []  # Untracked ones, of which git has named nothing further.
        for is_tracked, path in self._changes(lines):
            if is_tracked and self._is_pushed(path):
                return True
            if not is_tracked and self._is_new_source(path):
                if path and not path.endswith("/"):
                    return True
                folders.append(f":(literal){path}" if path else ".")
        if not folders:
            return False
        asked = folders if len(folders) <= _MOST_ARGUMENTS else ["."]
        files = git.ask(self._root, "ls-files", "-z", "--others", "--exclude-standard", "--", *asked)
        return None if files is None else any(map(self._is_new_source, filter(None, files.split("\0"))))

    def _changes(self, lines: list[str]) -> Iterator[tuple[bool, str]]:
        """Whether each is tracked, and its path in the project. A folder's ends in a slash, and the root's is ''."""
        for line in lines:
            if fields := _FIELDS_BEFORE_PATH.get(line[:1]):
                *about, path = line.split(" ", fields)
                is_submodule = len(about) > 2 and about[2].startswith("S")
                yield line[0] != "?", path[len(self._prefix) :] + ("/" if is_submodule else "")

    def _is_pushed(self, path: str) -> bool:
        return not _is_matched(self._ignore, path)

    def _is_new_source(self, path: str) -> bool:
        """Whether an untracked file is pushed as a part of the project, and is not what an earlier run left there."""
        if not self._is_pushed(path) or _is_matched(self._left_by_runs, path):
            return False
        if not path.endswith("/") and credentials.has_credential_name(path):
            return False
        if not _is_matched(self._outputs, path):
            return True
        is_used = path.endswith(_CODE) or any(path in command for command in self._spec.commands)
        return is_used and not _is_matched(self._outputs, path.rpartition("/")[0] + "/")

    @functools.cached_property
    def _ignore(self) -> list[patterns.Rule]:
        return patterns.parse(self._spec.ignore)

    @functools.cached_property
    def _left_by_runs(self) -> list[patterns.Rule]:
        return patterns.parse(_LEFT_BY_RUNS)

    @functools.cached_property
    def _outputs(self) -> list[patterns.Rule]:
        """Less those such as `**`, which tell nothing of what the job writes."""
        return patterns.parse(pattern for pattern in self._spec.outputs if pattern.strip("*./ "))


def _is_matched(rules: list[patterns.Rule], path: str) -> bool:
    """Whether the rules take this path, or a folder above it."""
    name = path.rstrip("/")
    found = (patterns.last_match(rules, each, each != path) for each in (name, *parents(name)) if each)
    return any(rule and not rule.negated for rule in found)


def _first_commit(repository: git.Repository, head: str) -> str:
    """What all clones of a repository have in common, or '' if its history is too long to find that.

    The answer is kept with the commit that it was found from, so that git reads only what came after.
    """
    file = paths.state("repositories") / _digest(repository.own)
    kept = re.fullmatch(r"([0-9a-f]+) ([0-9a-f]*)", git.read(file))
    seen, first = kept.groups() if kept else ("", "")
    if seen != head:
        since = [f"^{seen}"] if seen else []
        first = (
            git.ask(
                repository.top, "rev-list", "--ignore-missing", "--first-parent", "--max-parents=0", head, *since, "--"
            )
            or first
        )
        with contextlib.suppress(OSError):  # It is only a cache.
            write_atomic(file, f"{head} {first}\n", durable=False)
    return first
