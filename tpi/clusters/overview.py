"""How a cluster is doing, as any of its users may see it."""

import contextlib
from typing import Any

from tpi.clusters import activity, stop_reason
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.jobs import client
from tpi.remote import keys


class Stopped(Unreachable):
    pass


def ask(cluster: Descriptor, verb: str, **request: Any) -> dict[str, Any]:
    """Tells a cluster that is stopped from one that does not answer, where this person can."""
    try:
        return client.ask(cluster, verb, **request)
    except Unreachable:
        is_on = True
        with contextlib.suppress(TpiError):
            is_on = cluster.is_connected or activity.is_on(cluster)
        if is_on:
            raise
    if (said := stop_reason.read(cluster)).get("why") == "teardown":
        raise Stopped(f"'{cluster.id}' is stopped: {stop_reason.explain(cluster, said)}.")
    raise Stopped(f"'{cluster.id}' is stopped. {keys.who_can_start(cluster)}")


def of(cluster: Descriptor) -> dict[str, Any]:
    """Its workers with their use and their latest checks, and its queue."""
    return ask(cluster, "overview")
