"""Requests to stop or tear down the cluster later. Only root stores them, and `auto_stop` carries them out.

Root takes who is asking from sudo, and their rights from the descriptor. Nothing that a user can write counts.
"""

import contextlib
import io
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator

from tpi import durations, text
from tpi.errors import BadInput, TpiError, deletion_protection_error
from tpi.files import locked, write_json
from tpi.formats import layout, parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import FORMAT, ON_BEHALF, OnBehalfRequest, RootAction, ScheduledTeardown, StopRequests
from tpi.formats.wire import Wire
from tpi.node import PROTOCOL
from tpi.node.jobs import records
from tpi.node.system import people

_TO_STOP = "order the cluster to stop, or withdraw an order"


def read() -> StopRequests:
    requests = parsing.read(StopRequests, layout.STOP_REQUESTS)
    requests = requests or StopRequests(format=FORMAT, stop=None, teardown=[], protected=False)
    requests.setdefault("permits", [])
    return requests


@contextlib.contextmanager
def changing() -> Iterator[StopRequests]:
    """The requests under a lock. What is changed of them is stored."""
    with locked(layout.KEYS / "orders.lock"):
        requests, before = read(), read()
        yield requests
        if requests != before:
            write_json(layout.STOP_REQUESTS, requests)


def clear() -> None:
    """Withdraw every stop, teardown and permit."""
    with changing() as requests:
        requests.update({"stop": None, "teardown": [], "permits": []})


def is_teardown_due() -> bool:
    """Whether the cluster is to be torn down as soon as it has no job left."""
    return any(teardown["not_before"] <= time.time() for teardown in read()["teardown"])


def require_open() -> None:
    """Refuse a new job while the cluster is stopping."""
    if layout.STOPPING.exists():
        raise TpiError("The cluster is stopping. Push again once it has, or to another.")


def _stoppable_cluster() -> Descriptor:
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if why := cluster.spending.get("unstoppable"):
        raise TpiError(f"'{cluster.id}' cannot stop itself: {why}.")
    return cluster


def _refusal(cluster: Descriptor, user: str, to: str) -> str:
    admins = text.some(people.admins(cluster.admins, cluster.users))
    return f"'{user}' may not {to}: that takes an account with sudo, or an admin's key. Ask {admins}."


def _require_root(to: str) -> None:
    if os.getuid():
        raise TpiError(_refusal(Descriptor.read(layout.DESCRIPTOR), records.current_user(), to))


def _is_allowed(cluster: Descriptor, teardown: ScheduledTeardown, *, admins_use_it: bool = False) -> bool:
    """Whether it is the cluster's own, an admin's, or that of someone who has sudo or the cluster to themselves."""
    user = teardown["user"]
    if user is None:
        return True
    is_permitted = teardown.get("permitted", people.has_an_admins_key(cluster.admins, cluster.users, user))
    is_alone = cluster.users.keys() == {user} and not admins_use_it
    return is_permitted or is_alone or people.has_sudo(cluster.users, user)


def withdraw_lapsed() -> list[ScheduledTeardown]:
    """Withdraw and give the teardowns of those who could not ask for one now, as when others have joined."""
    teardowns = read()["teardown"]
    if not teardowns:
        return []
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if lapsed := [teardown for teardown in teardowns if not _is_allowed(cluster, teardown)]:
        with changing() as requests:
            requests["teardown"] = [teardown for teardown in requests["teardown"] if teardown not in lapsed]
    return lapsed


def _require_right(cluster: Descriptor, job: str, user: str) -> None:
    teardown = ScheduledTeardown(job=job, user=user, not_before=0, permitted=[job, user] in read()["permits"])
    admins_use_it = any(map(records.JOB_ID.fullmatch, os.listdir(layout.JOBS / people.OPERATOR)))
    if not _is_allowed(cluster, teardown, admins_use_it=admins_use_it):
        why = _refusal(cluster, user, f"tear down '{cluster.id}', which others share")
        raise TpiError(f"--teardown: {why} Nothing was done.")


def check_teardown(job: str, user: str | None) -> None:
    """Raise unless this user may have the cluster torn down after this job. `user` is None for the daemon."""
    cluster = _stoppable_cluster()
    if user:
        _require_right(cluster, job, user)
    if read()["protected"]:
        raise deletion_protection_error("cluster", cluster.id)
    if not cluster.archive:
        raise TpiError(
            f"--teardown: '{cluster.id}' has no archive to keep its jobs in. "
            "An operator adds `archive: BUCKET` to its stack file."
        )


def add_teardown(job: str, user: str | None, not_before: float = 0) -> None:
    check_teardown(records.check_id(job), user)
    with changing() as requests:
        others = [each for each in requests["teardown"] if (each["job"], each["user"]) != (job, user)]
        permitted = user is None or [job, user] in requests["permits"]
        requests["teardown"] = [*others, {"job": job, "user": user, "not_before": not_before, "permitted": permitted}]
        requests["permits"] = [permit for permit in requests["permits"] if permit[0] != job]


def permit_teardown(job: str, user: str) -> None:
    """Let a user who has no right to it ask once for a teardown after this job."""
    _require_root("permit a teardown")
    permit = [records.check_id(job), user]
    with changing() as requests:
        if permit not in requests["permits"]:
            requests["permits"].append(permit)


def schedule_stop(after: float | None, user: str) -> StopRequests:
    """Have the cluster stop in so many seconds. With None, withdraw every request. Gives what then stands."""
    _stoppable_cluster()
    _require_root(_TO_STOP)
    if layout.STOPPING.exists():
        raise TpiError("The cluster is stopping already.")
    if after is None:
        clear()
    else:
        with changing() as requests:
            requests["stop"] = {"at": time.time() + after, "user": user}
    return read()


def set_protection(is_protected: bool) -> None:
    """Deletion protection also withdraws the teardowns that have been asked for."""
    with changing() as requests:
        requests["protected"] = is_protected
        if is_protected:
            requests["teardown"] = []


def ask_root(what: RootAction, *, id: str | None = None, ids: list[str] | None = None) -> None:
    """Have root do something for this user: see `on_behalf`. Raises root's refusal."""
    request = OnBehalfRequest(what=what)
    if id is not None:
        request["id"] = id
    if ids is not None:
        request["ids"] = ids
    command, message = [layout.COMMAND, str(PROTOCOL), ON_BEHALF.name], json.dumps(request).encode() + b"\n"
    user = records.current_user()
    if people.has_left(user):  # sudo refuses them, but `leavers.become` has kept root as the saved UID.
        environment = os.environ | {"SUDO_USER": user}
        done = subprocess.run(command, input=message, capture_output=True, env=environment, preexec_fn=_become_root)
    else:
        done = subprocess.run(["sudo", "-n", *command], input=message, capture_output=True)
    if done.returncode:
        raise TpiError(done.stderr.decode(errors="replace").strip())
    Wire(io.BytesIO(done.stdout.splitlines(keepends=True)[-1]), io.BytesIO()).read(ON_BEHALF.reply)


def _become_root() -> None:
    os.setresuid(0, 0, 0)


def run_shell_command(arguments: list[str]) -> str:
    """Run `tpi cluster stop`, the one command that `tpi` has on a node. Gives what to print."""
    cluster = _stoppable_cluster().id
    match = re.fullmatch(
        rf"cluster stop( {re.escape(cluster)})? (?:--after[ =](.+?)|--cancel)( {re.escape(cluster)})?",
        " ".join(argument for argument in arguments if argument != "--no-input"),
    )
    if not match:
        raise BadInput("On a node, tpi has only `tpi cluster stop --after 2h` and `tpi cluster stop --cancel`.")
    try:
        after = durations.seconds(match[2]) if match[2] else None
    except ValueError as error:
        raise BadInput(f"--after {match[2]}: {error}") from None
    if os.getuid():
        if subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode:
            _require_root(_TO_STOP)
        os.execvp("sudo", ["sudo", "-n", layout.COMMAND, str(PROTOCOL), "shell", *arguments])
    return describe_stop(cluster, schedule_stop(after, os.environ.get("SUDO_USER", "root")))


def describe_stop(cluster: str, requests: StopRequests) -> str:
    if not requests["stop"]:
        return f"'{cluster}' has no stop or teardown ordered."
    at = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(requests["stop"]["at"]))
    return f"'{cluster}' stops itself at {at}. Jobs that run then are canceled, and their outputs saved."
