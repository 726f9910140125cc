"""Each node's note on the state volume of what it has yet to upload, which can be read while the node is off."""

import itertools
import json
import time
from typing import Any

from tpi import text
from tpi.files import read_json, write_if_changed
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.metering import uptime
from tpi.node.storage import bucket_uploads

_NAMED = 3

Notes = dict[str, list[str]]  # For each node that has any, the first of its unsent paths.


def write(node: str) -> None:
    if paths := sorted(itertools.islice(bucket_uploads.each_unsent(), _NAMED + 1)):
        write_if_changed(layout.UNSENT / node, json.dumps(paths), mode=0o600)
    else:
        (layout.UNSENT / node).unlink(missing_ok=True)


def read(cluster: Descriptor) -> Notes:
    """For root on the login node. The note of a worker that is on may be a second old."""
    write(cluster.login.name)
    return {node.name: paths for node in cluster.nodes if (paths := read_json(layout.UNSENT / node.name))}


def describe(notes: Notes) -> str | None:
    parts = (
        f"{node} has yet to upload {', '.join(paths[:_NAMED])}{' and more' if paths[_NAMED:] else ''}"
        for node, paths in notes.items()
    )
    return text.printable("; ".join(parts)) or None


def await_uploads(cluster: Descriptor) -> None:
    """Give the nodes that are on a bounded time, before they are stopped."""
    if any(mount["type"] == "object" for mount in cluster.mounts):
        deadline = time.monotonic() + bucket_uploads.patience()
        time.sleep(1.5)  # For the notes to be of now.
        while any(map(uptime.is_on, read(cluster))) and time.monotonic() < deadline:
            time.sleep(0.5)


def answer(_: dict[str, Any]) -> dict[str, Any]:
    return {"unsent": read(Descriptor.read(layout.DESCRIPTOR))}
