"""Keeping dumps of Slurm's accounting in the bucket, beside the repository."""

import logging

from tpi.errors import TpiError
from tpi.formats.backup import FOLDER
from tpi.formats.descriptor import Descriptor
from tpi.node.accounting import dumps
from tpi.node.storage.private_bucket import Bucket

log = logging.getLogger(__name__)


def save(cluster: Descriptor) -> None:
    """Upload a new dump, or else the last, and delete those that have expired."""
    try:
        dumps.make()
    except (TpiError, OSError) as error:  # `tpi doctor` tells of a database that is down.
        log.warning("The backup has no new dump of the accounting: %s", error)
    bucket, folder = Bucket(cluster, "backup"), f"{FOLDER}/{cluster.uuid}/accounting"
    there = {key.removeprefix(f"{folder}/") for key in bucket.keys(folder)}
    for dump in dumps.listed()[-1:]:
        if dump.name not in there:
            with dump.open("rb") as file:
                bucket.put(f"{folder}/{dump.name}", file, dump.stat().st_size)
            there.add(dump.name)
    for name in dumps.expired(there, cluster.backup_schedule["keep"]):
        with bucket.rclone("deletefile", f"{folder}/{name}"):
            pass
