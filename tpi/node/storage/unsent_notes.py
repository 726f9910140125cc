"""Each node's note on the state volume of what it has yet to upload, which can be read while the node is off."""

import itertools
import json
import time

from tpi import text
from tpi.files import write_if_changed
from tpi.formats import layout, parsing
from tpi.formats.bucket_uploads import UnsentByNode, UnsentPaths, UnsentUploadsReply
from tpi.formats.descriptor import Descriptor
from tpi.node.metering import uptime
from tpi.node.storage import bucket_uploads

_NAMED = 3  # Paths. A note has one more, to show that there are others.


def write(node: str) -> None:
    """Renew the note of this node, which is the one that the caller runs on."""
    if paths := sorted(itertools.islice(bucket_uploads.each_unsent(), _NAMED + 1)):
        write_if_changed(layout.UNSENT / node, json.dumps(paths), mode=0o600)
    else:
        (layout.UNSENT / node).unlink(missing_ok=True)


def read(cluster: Descriptor) -> UnsentByNode:
    """All nodes' notes, for root on the login node. That of a worker that is on may be a second old."""
    write(cluster.login.name)
    notes = {node.name: parsing.read(UnsentPaths, layout.UNSENT / node.name) for node in cluster.nodes}
    return {node: paths for node, paths in notes.items() if paths}


def describe(notes: UnsentByNode) -> str | None:
    """The notes in words, or None if there are none."""
    parts = (
        f"{node} has yet to upload {', '.join(paths[:_NAMED])}{' and more' if paths[_NAMED:] else ''}"
        for node, paths in notes.items()
    )
    return text.printable("; ".join(parts)) or None


def await_uploads(cluster: Descriptor) -> None:
    """Give the nodes that are on a bounded time to upload, before they are stopped."""
    if any(mount["type"] == "object" for mount in cluster.mounts):
        deadline = time.monotonic() + bucket_uploads.patience()
        time.sleep(1.5)  # For the notes to be of now.
        while any(map(uptime.is_on, read(cluster))) and time.monotonic() < deadline:
            time.sleep(0.5)


def answer(_: object) -> UnsentUploadsReply:
    """Answer the request `unsent-uploads`."""
    return {"unsent": read(Descriptor.read(layout.DESCRIPTOR))}
