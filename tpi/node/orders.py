"""Standing orders to stop a cluster. Only root writes them, and the login node's steward carries them out."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from tpi.errors import BadInput, TpiError, protected
from tpi.files import locked, read_json, write_json
from tpi.node import PROTOCOL, layout, records
from tpi.node.wire import Message

FORMAT = 1
AS_ROOT = f"{layout.COMMAND} {PROTOCOL} on-behalf"  # sudo lets every user run this.


def read() -> dict[str, Any]:
    """`stop` is None or has `at` and `user`. Each of `teardown` has `job`, `user` and `not_before`."""
    return {"format": FORMAT, "stop": None, "teardown": [], "protected": False, **(read_json(layout.ORDERS) or {})}


@contextlib.contextmanager
def changing() -> Iterator[dict[str, Any]]:
    with locked(layout.KEYS / "orders.lock"):
        orders, before = read(), read()
        yield orders
        if orders != before:
            write_json(layout.ORDERS, orders)


def require_stoppable() -> dict[str, Any]:
    cluster: dict[str, Any] = read_json(layout.DESCRIPTOR)
    if why := cluster.get("spending", {}).get("unstoppable"):
        raise TpiError(f"'{cluster['id']}' cannot stop itself: {why}.")
    return cluster


def require_open() -> None:
    if layout.CLOSING.exists():
        raise TpiError("The cluster is stopping. Push again once it has, or to another.")


def check_teardown() -> None:
    cluster = require_stoppable()
    if read()["protected"]:
        raise protected("cluster", cluster["id"])
    if not cluster.get("archive"):
        raise TpiError(
            f"--teardown: '{cluster['id']}' has no archive to keep its jobs in. "
            "An operator adds `archive: BUCKET` to its stack file."
        )


def add_teardown(job: str, user: str | None, not_before: float = 0) -> None:
    check_teardown()
    with changing() as orders:
        others = [order for order in orders["teardown"] if (order["job"], order["user"]) != (job, user)]
        orders["teardown"] = [*others, {"job": records.check_id(job), "user": user, "not_before": not_before}]


def stop(request: Message) -> Message:
    """With `after` None, this withdraws every order."""
    require_stoppable()
    if layout.CLOSING.exists():
        raise TpiError("The cluster is stopping already.")
    with changing() as orders:
        if request["after"] is None:
            orders |= {"stop": None, "teardown": []}
        else:
            orders["stop"] = {"at": time.time() + request["after"], "user": request["user"]}
    return {"orders": read()}


def protect(request: Message) -> Message:
    with changing() as orders:
        orders["protected"] = request["protected"]
        orders["teardown"] *= not request["protected"]
    return {}


def on_behalf(request: Message) -> Message:
    """Root's end of `ask_root`."""
    user = os.environ["SUDO_USER"]
    if request["what"] == "teardown":
        add_teardown(request["id"], user)
    elif request["what"] == "unarchive":
        from tpi.node.steward import archive

        archive.remove(user, list(map(records.check_id, request["ids"])))
    return {}


def ask_root(what: str, **request: Any) -> None:
    command = ["sudo", "-n", *AS_ROOT.split()]
    done = subprocess.run(command, input=json.dumps({"what": what, **request}) + "\n", capture_output=True, text=True)
    reply = json.loads(done.stdout.splitlines()[-1]) if not done.returncode else {"error": done.stderr.strip()}
    if "error" in reply:
        raise TpiError(reply["error"])


def from_a_shell(arguments: list[str]) -> str:
    """The one command that `tpi` has on a node."""
    cluster = require_stoppable()["id"]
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
            raise TpiError("Stopping the cluster ends other people's jobs, so it takes an account with sudo.")
        os.execvp("sudo", ["sudo", "-n", layout.COMMAND, str(PROTOCOL), "shell", *arguments])
    return describe_stop(cluster, stop({"after": after, "user": os.environ.get("SUDO_USER", "root")})["orders"])


def describe_stop(cluster: str, orders: dict[str, Any]) -> str:
    if not orders["stop"]:
        return f"'{cluster}' has no stop or teardown ordered."
    at = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(orders["stop"]["at"]))
    return f"'{cluster}' stops itself at {at}. Jobs that run then are canceled, and their outputs saved."
