"""Making one install of a job's: from the store if that has its result, and otherwise for real."""

import contextlib
import os
import re
import time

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
    r"(PIP|UV|CONDA|MAMBA|NVCC|NVTE|FLASH_ATTENTION|FLASH_ATTN|APEX|HOROVOD)_.*"
    r"|.*(CMAKE|ARCH_LIST|ARCHS|_BUILD|BUILD_WITH|BUILD_EXT).*"
    r"|(FORCE|USE|WITH|BUILD)_(CUDA|ROCM|CPU|CPP|NCCL|MPI).*|.*_WITH_OPS|(CUDA|ROCM)_(HOME|PATH)"
    r"|C(XX|PP)?FLAGS|LDFLAGS|CC|CXX|PYTHONPATH"
)
_BUT_NOT = ("PASSWORD", "TOKEN", "JOBS", "THREADS", "PARALLEL_LEVEL")
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")  # A token that is renewed each day still leads to the same index.


def make(install: Install, context: Context) -> int:
    """Gives the exit status."""
    state, record = context.state, context.attempt.record
    request = _for_any_job(repr(install.request), context)
    name = digest([*state["steps"]][-1:], installed.without_secrets(request, record))
    earlier = installed.step_of(record, name)
    # A shell that is in the environment's folder would follow that to the store, and change it for the next job.
    if _is_known(context) and not os.getcwd().startswith(os.path.realpath(context.prefix)):
        start = state["copy_of"] or os.path.realpath(context.prefix / "bin/python")
        key = digest(name, request, start, _machine(context), _variables(context))
        code, step = _Reuse(install, context, key, earlier).make()
    else:
        code, step = _install(install, context, earlier)
        state["is_known"] = False
    if not code:
        state["steps"][name] = step
        context.record_versions()
    context.write()
    return code


def _is_known(context: Context) -> bool:
    """Whether the environment is what the job's earlier installs made it, so that those say all about it."""
    state = context.state
    return state["is_known"] and store.is_unchanged(context.prefix, state["stamp"], state["files"])


def _install(install: Install, context: Context, earlier: Step | None) -> tuple[int, Step]:
    """For real. Gives the exit status, and what to record."""
    if earlier is None:
        began = store.stamp_now(context.scratch)
        code = install.run()
        return code, install.step(packages.of(context.prefix, since=began))
    say(f"Installing the versions that were recorded: {text.count(len(earlier['added']), 'package')}.")
    if code := install.repeat(earlier):
        say(f"They could not be installed. `tpi job rerun {context.attempt.record.id} --fresh` takes today's.")
    return code, earlier


class _Reuse:
    """An install into an environment that is known. `earlier` is what it has to give, in a retry or a rerun."""

    def __init__(self, install: Install, context: Context, key: str, earlier: Step | None) -> None:
        self._install, self._context, self._state, self._earlier = install, context, context.state, earlier
        self._shelf = store.shelf(key)
        self._offers: Offers = {}
        self._seen: set[str] = set()  # The saved environments that have been considered.

    def make(self) -> tuple[int, Step]:
        if saved := self._find():
            return self._use(saved)
        lock = self._shelf / "lock"
        with contextlib.suppress(BlockingIOError), locked(lock, wait=False):
            return self._use_or_install()
        say("Waiting for another job of yours on this node, which is installing the same.")
        with locked(lock, shared=True):  # If that job has saved nothing, those that waited must not take turns.
            return self._use_or_install()

    def _use_or_install(self) -> tuple[int, Step]:
        return self._use(saved) if (saved := self._find()) else self._install_and_save()

    # Finding a saved environment.

    def _find(self) -> Saved | None:
        candidates = [saved for saved in store.on(self._shelf) if saved.folder.name not in self._seen]
        self._seen |= {saved.folder.name for saved in candidates}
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

    # Using one.

    def _use(self, saved: Saved) -> tuple[int, Step]:
        try:
            self._swap_in(saved)
        except (OSError, TpiError) as error:
            say(f"The saved environment could not be used: {error}.")
            self._state["is_known"] = False
            return _install(self._install, self._context, self._earlier)
        added = saved.note["added"]
        age = text.duration(time.time() - saved.note["made"])
        say(f"Reusing {text.count(len(added), 'package')} that {saved.note['made_by']} installed {age} ago.")
        if self._earlier is not None:
            return self._install.finish(self._earlier, is_repeat=True), self._earlier
        code = self._install.finish({"added": added}, is_repeat=False)
        return code, self._install.step(added | packages.of(self._context.prefix, since=self._state["stamp"]))

    def _swap_in(self, saved: Saved) -> None:
        context = self._context
        remove_tree(draft := context.scratch / "taking")
        saved.take(draft, context.scratch)
        packages.copy_projects(context.prefix, draft)
        context.give_back()
        local_disk.discard(context.prefix)
        draft.rename(context.prefix)
        self._note_copy_of(saved, store.stamp_now(context.scratch))

    # Making one.

    def _install_and_save(self) -> tuple[int, Step]:
        projects = packages.projects(self._context.prefix)
        if self._earlier is None:
            self._ask({})
        code, step = _install(self._install, self._context, self._earlier)
        if not code and _is_known(self._context):  # It has added nothing, or only a project.
            return code, step
        self._state["is_known"] = False
        if not code:
            try:
                self._require_apart_from(projects, step["added"])
                self._save(step["added"])
            except (OSError, TpiError) as error:
                say(f"This environment is not kept for the next job: {error}.")
        return code, step

    def _require_apart_from(self, projects: set[str], added: Packages) -> None:
        """The next job's projects, which it keeps through the swap, may have other code."""
        prefix = self._context.prefix
        new = (each for each in packages.distributions(prefix) if each.name in added and not each.is_project)
        if needed := projects and projects & {name for each in new for name in each.needs()}:
            raise TpiError(f"it may have been built against the job's own {text.some(sorted(needed))}")
        if replaced := projects - packages.projects(prefix):
            raise TpiError(f"it has replaced or removed the job's own {text.some(sorted(replaced))}")

    def _save(self, added: Packages) -> None:
        context = self._context
        offers = self._ask(added) if self._earlier is None else None
        if unasked := [source for source, now in (offers or {}).items() if now is None]:
            raise TpiError(f"there is no telling when this changes upstream: {text.some(unasked)}")
        stamp = store.stamp_now(context.scratch)
        saved = store.save(context.prefix, self._shelf, context.copy_of(), self._state["push"], added, offers)
        self._note_copy_of(saved, stamp)

    def _ask(self, added: Packages) -> Offers:
        """A release that comes during the install must count as new, so each source is asked once it is known."""
        sources = self._install.sources(added)
        if unasked := [source for source in sources if self._offers.get(source) is None]:
            self._offers |= self._install.offers(unasked)
        return {source: self._offers[source] for source in sources}

    def _note_copy_of(self, saved: Saved, stamp: int) -> None:
        self._state.update({"copy_of": str(saved.folder), "stamp": stamp, "files": saved.note["files"]})
        self._state["is_known"] = True
        self._context.write()  # The job may be stopped before this install has finished.


def _without_projects(added: Packages) -> Packages:
    return {name: version for name, version in added.items() if not version.endswith(f" @ {LOCAL}")}


def _machine(context: Context) -> list[object]:
    """What a saved environment needs to be the same: the boot, and the hooks that it has in it."""
    return [read_or_empty("/proc/sys/kernel/random/boot_id"), len(context.scratch.name), os.path.dirname(__file__)]


def _variables(context: Context) -> dict[str, str]:
    names = (name for name in os.environ if _MATTERS.fullmatch(name) and not name.endswith(_BUT_NOT))
    return {name: _for_any_job(os.environ[name], context) for name in names}


def _for_any_job(value: str, context: Context) -> str:
    return _LOGIN.sub("", value).replace(context.scratch.name, "").replace(context.attempt.record.id, "")
