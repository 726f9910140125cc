"""Making one install of a job's: from the store if that has its result, and otherwise for real."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from tpi import text
from tpi.errors import TpiError
from tpi.files import locked, read_or_empty, remove_tree
from tpi.formats.installed import LOCAL, Packages, Step
from tpi.node.environments import packages, store
from tpi.node.environments.context import Context
from tpi.node.environments.install import Install, Offers, digest, say
from tpi.node.environments.store import Saved
from tpi.node.hardware import local_disk
from tpi.node.jobs import installed

# The variables that installers and builds read. Any other, such as a sweep's, makes no difference to an environment.
_MATTERS = re.compile(
    r"(PIP|UV|CONDA|MAMBA|NVCC|NVTE|FLASH_ATTENTION|FLASH_ATTN)_.*"
    r"|.*(CMAKE|ARCH_LIST|ARCHS|_BUILD|BUILD_WITH|BUILD_EXT).*"
    r"|(FORCE|USE|WITH|BUILD)_(CUDA|ROCM|CPU|CPP|NCCL|MPI).*|.*_WITH_OPS|(CUDA|ROCM)_(HOME|PATH)"
    r"|C(XX|PP)?FLAGS|LDFLAGS|CC|CXX|PYTHONPATH"
)
_BUT_NOT = ("PASSWORD", "TOKEN", "JOBS", "THREADS", "PARALLEL_LEVEL")
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")  # A token that is renewed each day still leads to the same index.


def make(install: Install, context: Context) -> int:
    """Gives the exit status."""
    state = context.state
    name = digest([*state["steps"]][-1:], _LOGIN.sub("", repr(install.request)))
    earlier = installed.steps_of([context.attempt.record]).get(name)
    if _is_unchanged(context):
        code, step = _Reuse(install, context, name, earlier).make()
    else:
        code, step = _install(install, context, earlier)
        state["is_known"] = False
    if not code:
        state["steps"][name] = step
        context.record_versions()
    context.write()
    return code


def _is_unchanged(context: Context) -> bool:
    """Whether the environment is what the job's earlier installs made it, so that those say all about it."""
    state = context.state
    return state["is_known"] and store.count_unchanged(context.prefix, state["stamp"]) == state["files"]


def _install(install: Install, context: Context, earlier: Step | None) -> tuple[int, Step]:
    before = packages.of(context.prefix)
    if earlier is None:
        code = install.run()
    else:
        say(f"Installing the versions that were recorded: {text.count(len(earlier['added']), 'package')}.")
        if code := install.repeat(earlier):
            say(f"They could not be installed. `tpi job rerun {context.attempt.record.id} --fresh` takes today's.")
    added = {name: version for name, version in packages.of(context.prefix).items() if before.get(name) != version}
    return code, earlier or install.step(added)


class _Reuse:
    """An install into an environment that is known. `earlier` is what it has to give, in a retry or a rerun."""

    def __init__(self, install: Install, context: Context, name: str, earlier: Step | None) -> None:
        self._install, self._context, self._state, self._earlier = install, context, context.state, earlier
        self._offers: Offers = {}
        start = self._state["copy_of"] or os.path.realpath(context.prefix / "bin/python")
        self._shelf = store.shelf(digest(name, start, _machine(context), _variables(context)))

    def make(self) -> tuple[int, Step]:
        newest = store.on(self._shelf)
        if not (saved := self._choose(newest)):
            with _alone(self._shelf):
                known = {each.folder for each in newest}
                if not (saved := self._choose([each for each in store.on(self._shelf) if each.folder not in known])):
                    return self._install_and_save()
        try:
            self._swap_in(saved)
        except (OSError, TpiError) as error:
            say(f"The saved environment could not be used: {error}.")
            self._state["is_known"] = False
            return _install(self._install, self._context, self._earlier)
        code = self._install.finish(self._earlier or {"added": saved.note["added"]})
        return code, self._earlier or self._install.step(saved.note["added"])

    def _choose(self, candidates: list[Saved]) -> Saved | None:
        if self._state["fresh"]:
            candidates = [saved for saved in candidates if saved.note["made_by"] == self._state["push"]]
        if self._earlier is not None:
            wanted = _without_projects(self._earlier["added"])
            return next((saved for saved in candidates if _without_projects(saved.note["added"]) == wanted), None)
        for saved in candidates:
            if (offered := saved.note["offers"]) is not None:
                return saved if self._is_current(offered) else None
        return None

    def _is_current(self, offered: Offers) -> bool:
        self._offers = self._install.offers(offered)
        if changed := [source for source, now in self._offers.items() if now not in (None, offered[source])]:
            say(f"Installing anew, since this has changed upstream: {text.some(changed)}.")
        elif unasked := [source for source, now in self._offers.items() if now is None]:
            say(f"Warning: could not look for newer versions ({text.some(unasked)}), so the last ones are used.")
        return not changed

    def _ask(self, added: Packages) -> Offers:
        """A release that comes during the install must count as new, so each source is asked once it is known."""
        sources = self._install.sources(added)
        if unasked := [source for source in sources if self._offers.get(source) is None]:
            self._offers |= self._install.offers(unasked)
        return {source: self._offers[source] for source in sources}

    def _install_and_save(self) -> tuple[int, Step]:
        context, state, before = self._context, self._state, self._context.copy_of()
        if self._earlier is None:
            self._ask({})
        code, step = _install(self._install, context, self._earlier)
        if not code and not step["added"] and _is_unchanged(context):
            return code, step
        state["is_known"] = False
        if code:
            return code, step
        offers = self._ask(step["added"]) if self._earlier is None else None
        try:
            if unasked := [source for source, now in (offers or {}).items() if now is None]:
                raise TpiError(f"there is no telling when this changes upstream: {text.some(unasked)}")
            stamp = store.stamp_now(context.scratch)
            saved = store.save(context.prefix, self._shelf, before, state["push"], step["added"], offers)
        except (OSError, TpiError) as error:
            say(f"This environment is not kept for the next job: {error}.")
        else:
            self._note_copy_of(saved, stamp)
        return code, step

    def _swap_in(self, saved: Saved) -> None:
        context = self._context
        remove_tree(draft := context.scratch / "taking")
        saved.take(draft, context.scratch)
        context.give_back()
        local_disk.discard(context.prefix)
        draft.rename(context.prefix)
        self._note_copy_of(saved, store.stamp_now(context.scratch))
        count, age = len(saved.note["added"]), text.duration(time.time() - saved.note["made"])
        say(f"Reusing {text.count(count, 'package')} that {saved.note['made_by']} installed {age} ago.")

    def _note_copy_of(self, saved: Saved, stamp: int) -> None:
        self._state.update({"copy_of": str(saved.folder), "stamp": stamp, "files": saved.note["files"]})
        self._state["is_known"] = True
        self._context.write()  # The job may be stopped before this install has finished.


@contextlib.contextmanager
def _alone(shelf: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(shelf / "lock", wait=False))
        except BlockingIOError:
            say("Waiting for another job of yours on this node, which is installing the same.")
            stack.enter_context(locked(shelf / "lock"))
        yield


def _without_projects(added: Packages) -> Packages:
    return {name: version for name, version in added.items() if not version.endswith(f" @ {LOCAL}")}


def _machine(context: Context) -> list[object]:
    """What a saved environment needs to be the same: the boot, and the hooks that it has in it."""
    return [read_or_empty("/proc/sys/kernel/random/boot_id"), len(context.scratch.name), os.path.dirname(__file__)]


def _variables(context: Context) -> dict[str, str]:
    def for_any_job(value: str) -> str:
        return _LOGIN.sub("", value).replace(context.scratch.name, "").replace(context.attempt.record.id, "")

    names = (name for name in os.environ if _MATTERS.fullmatch(name) and not name.endswith(_BUT_NOT))
    return {name: for_any_job(os.environ[name]) for name in names}
