"""Standing orders to stop a cluster. Only root writes them, and the login node's steward carries them out.

Root takes who is asking from sudo, and their rights from the descriptor. Nothing that a user can write counts.
"""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from tpi import text
from tpi.errors import BadInput, TpiError, protected
from tpi.files import locked, read_json, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Message
from tpi.node import PROTOCOL
from tpi.node.jobs import records
from tpi.node.system import people

FORMAT = 1
AS_ROOT = f"{layout.COMMAND} {PROTOCOL} on-behalf"  # sudo lets every user run this.
_TO_STOP = "order the cluster to stop, or withdraw an order"


def read() -> dict[str, Any]:
    """`stop` is None or has `at` and `user`. Each of `teardown` has `job`, `user`, `not_before` and `permitted`.

    Each of `permits` is a job and a user whom an admin lets order a teardown with it, once.
    """
    nothing: dict[str, Any] = {"format": FORMAT, "stop": None, "teardown": [], "permits": [], "protected": False}
    return nothing | dict(read_json(layout.ORDERS) or {})


@contextlib.contextmanager
def changing() -> Iterator[dict[str, Any]]:
    with locked(layout.KEYS / "orders.lock"):
        orders, before = read(), read()
        yield orders
        if orders != before:
            write_json(layout.ORDERS, orders)


def require_stoppable() -> Descriptor:
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if why := cluster.spending.get("unstoppable"):
        raise TpiError(f"'{cluster.id}' cannot stop itself: {why}.")
    return cluster


def require_open() -> None:
    if layout.CLOSING.exists():
        raise TpiError("The cluster is stopping. Push again once it has, or to another.")


def _refusal(cluster: Descriptor, user: str, to: str) -> str:
    admins = text.some(people.admins(cluster.admins, cluster.users))
    return f"'{user}' may not {to}: that takes an account with sudo, or an admin's key. Ask {admins}."


def _stands(cluster: Descriptor, order: dict[str, Any], *, admins_use_it: bool = False) -> bool:
    user, users = order["user"], cluster.users
    # An earlier tpi took anyone's order, and did not note whether an admin had given it.
    is_an_admins = order.get("permitted", people.has_an_admins_key(cluster.admins, users, user))
    is_alone = users.keys() == {user} and not admins_use_it
    return bool(user is None or is_an_admins or is_alone or people.has_sudo(users, user))


def withdraw_lapsed() -> list[dict[str, Any]]:
    """The teardowns of those who could not order one now, as when others have joined a cluster. Gives them."""
    if not (ordered := read()["teardown"]):
        return []
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if lapsed := [order for order in ordered if not _stands(cluster, order)]:
        with changing() as orders:
            orders["teardown"] = [order for order in orders["teardown"] if order not in lapsed]
    return lapsed


def _require_right(cluster: Descriptor, job: str, user: str) -> None:
    order = {"job": job, "user": user, "permitted": [job, user] in read()["permits"]}
    admins_use_it = any(map(records.JOB_ID.fullmatch, os.listdir(layout.JOBS / people.OPERATOR)))
    if not _stands(cluster, order, admins_use_it=admins_use_it):
        why = _refusal(cluster, user, f"tear down '{cluster.id}', which others share")
        raise TpiError(f"--teardown: {why} Nothing was done.")


def check_teardown(job: str, user: str | None) -> None:
    """`user` is None for the steward's own order."""
    cluster = require_stoppable()
    if user:
        _require_right(cluster, job, user)
    if read()["protected"]:
        raise protected("cluster", cluster.id)
    if not cluster.archive:
        raise TpiError(
            f"--teardown: '{cluster.id}' has no archive to keep its jobs in. "
            "An operator adds `archive: BUCKET` to its stack file."
        )


def add_teardown(job: str, user: str | None, not_before: float = 0) -> None:
    check_teardown(records.check_id(job), user)
    with changing() as orders:
        others = [order for order in orders["teardown"] if (order["job"], order["user"]) != (job, user)]
        permitted = user is None or [job, user] in orders["permits"]
        orders["teardown"] = [*others, {"job": job, "user": user, "not_before": not_before, "permitted": permitted}]
        orders["permits"] = [permit for permit in orders["permits"] if permit[0] != job]


def _require_root(to: str) -> None:
    if os.getuid():
        raise TpiError(_refusal(Descriptor.read(layout.DESCRIPTOR), records.current_user(), to))


def permit_teardown(request: Message) -> Message:
    _require_root("permit a teardown")
    with changing() as orders:
        if (permit := [records.check_id(request["id"]), request["user"]]) not in orders["permits"]:
            orders["permits"].append(permit)
    return {}


def stop(request: Message) -> Message:
    """With `after` None, this withdraws every order."""
    require_stoppable()
    _require_root(_TO_STOP)
    if layout.CLOSING.exists():
        raise TpiError("The cluster is stopping already.")
    with changing() as orders:
        if request["after"] is None:
            orders |= {"stop": None, "teardown": [], "permits": []}
        else:
            orders["stop"] = {"at": time.time() + request["after"], "user": request["user"]}
    return {"orders": read()}


def protect(request: Message) -> Message:
    with changing() as orders:
        orders["protected"] = request["protected"]
        if request["protected"]:
            orders["teardown"] = []
    return {}


def on_behalf(request: Message) -> Message:
    """Root's end of `ask_root`."""
    user = os.environ["SUDO_USER"]
    if request["what"] == "check-teardown":
        check_teardown(records.check_id(request["id"]), user)
    elif request["what"] == "teardown":
        add_teardown(request["id"], user)
    elif request["what"] == "unarchive":
        _unarchive(user, request["ids"])
    elif request["what"] == "deleted":
        _note_deleted(user, request["ids"])
        _unarchive(user, request["ids"])  # They may have been on their way there.
    return {}


def _unarchive(user: str, jobs: list[str]) -> None:
    if Descriptor.read(layout.DESCRIPTOR).archive:
        from tpi.node.daemon import archive

        archive.remove(user, list(map(records.check_id, jobs)))


def _note_deleted(user: str, jobs: list[str]) -> None:
    """For everyone else, who lists this user's jobs from the ledger."""
    with contextlib.suppress(OSError):  # Deleting has to work on a full disk.
        layout.DELETED.mkdir(exist_ok=True)
        for job in set(map(records.check_job_id, jobs)).difference(os.listdir(layout.JOBS / user)):
            (layout.DELETED / f"{user}.{job}").touch()


def ask_root(what: str, **request: Any) -> None:
    command, options = ["sudo", "-n", *AS_ROOT.split()], dict[str, Any]()
    if people.has_left(user := records.current_user()):  # See `leavers.become`.
        command = AS_ROOT.split()
        options = {"env": os.environ | {"SUDO_USER": user}, "preexec_fn": lambda: os.setresuid(0, 0, 0)}
    message = json.dumps({"what": what, **request}) + "\n"
    done = subprocess.run(command, input=message, capture_output=True, text=True, **options)
    reply = json.loads(done.stdout.splitlines()[-1]) if not done.returncode else {"error": done.stderr.strip()}
    if "error" in reply:
        raise TpiError(reply["error"])


def from_a_shell(arguments: list[str]) -> str:
    """The one command that `tpi` has on a node."""
    cluster = require_stoppable().id
    match = re.fullmatch(
        rf"cluster stop( {re.escape(cluster)})? (?:--after[ =](.+?)|--cancel)( {re.escape(cluster)})?",
        " ".join(word for word in arguments if word != "--no-input"),
    )
    if not match:
        raise BadInput("On a node, tpi has only `tpi cluster stop --after 2h` and `tpi cluster stop --cancel`.")
    from tpi.durations import seconds

    try:
        after = seconds(match[2]) if match[2] else None
    except ValueError as error:
        raise BadInput(f"--after {match[2]}: {error}") from None
    if os.getuid():
        if subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode:
            _require_root(_TO_STOP)
        os.execvp("sudo", ["sudo", "-n", layout.COMMAND, str(PROTOCOL), "shell", *arguments])
    return describe_stop(cluster, stop({"after": after, "user": os.environ.get("SUDO_USER", "root")})["orders"])


def describe_stop(cluster: str, orders: dict[str, Any]) -> str:
    if not orders["stop"]:
        return f"'{cluster}' has no stop or teardown ordered."
    at = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(orders["stop"]["at"]))
    return f"'{cluster}' stops itself at {at}. Jobs that run then are canceled, and their outputs saved."
