"""Shell that looks at a node and needs no tpi-node, which a node lacks until an update has gone some way."""

from tpi.deploys import assets
from tpi.formats import layout


def saved_protocol() -> str:
    """Prints the protocol of the Slurm that last took over the controller's state, if one has."""
    return assets.shell("system/saved-protocol.sh", STATE=layout.SLURM_STATE)


def unfinished_work() -> str:
    """Prints something if replacing the node would end a job or lose an upload."""
    return assets.shell("system/unfinished-work.sh", BUCKETS=layout.BUCKET_CACHE)
