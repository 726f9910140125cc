"""Files that only root may read.

pyinfra's `files.put` leaves it to the connector who can read a file before its mode is set. These do not: the content
goes through a pipe into a file that is root's alone from the start, and is in no command line.
"""

import json
from pathlib import Path

from pyinfra import host
from pyinfra.api import operation

from tpi.deploys import assets
from tpi.deploys.facts.checks import FileMatches
from tpi.deploys.operations import commands
from tpi.deploys.operations.commands import Repair, Repairs
from tpi.formats import storage_descriptor
from tpi.formats.buckets import BucketKeys
from tpi.formats.storage_descriptor import Storage

_MODE = "600"


@operation()
def put(content: str, dest: Path) -> Repairs:
    """Write a secret, in one step.

    + content: the text
    + dest: the file
    """
    if not host.get_fact(FileMatches, path=str(dest), content=content, mode=_MODE):
        explain = f"[ -e {dest} ] || echo {dest} was removed"
        yield Repair(assets.replace_file(str(dest), _MODE), f"{dest} was changed", explain, stdin=content)


@operation()
def bucket_keys(storage: Storage, keys: BucketKeys, dest: Path) -> Repairs:
    """Write a bucket's keys.

    Only `tpi storage rekey` replaces the key to a server that is not tpi's, since whoever runs this update may still
    have the old one.

    + storage: the bucket
    + keys: its keys, with any settings that are kept beside them
    + dest: the file
    """
    content = json.dumps(keys, sort_keys=True)
    if storage.backing == storage_descriptor.S3 and "access_key_id" in keys:
        yield from commands.unless._inner(
            test=f"grep --with-filename access_key_id {dest} | grep -q {storage.uuid}",  # In its name, or in it.
            command=assets.replace_file(str(dest), _MODE),
            about=f"{dest} has lost its key",
            stdin=content,
        )
    else:
        yield from put._inner(content=content, dest=dest)
