"""Why a cluster stopped itself, as it left word."""

import contextlib
import json
import time
from typing import Any

from tpi import providers, text
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.node.metering import charges, usage

# `why`, `at`, `spent` on nodes, and `budget`. `standing` has the standing charges so far, and then the dollars an hour
# of its disks and of its reservation. After a teardown, `whole` says that homes and working folders were looked at,
# and `kept` why the cluster must not be destroyed unasked. `unsent` says that a node has files to upload.
Words = dict[str, Any]


def read(cluster: Descriptor) -> Words:
    """Empty unless it did. Ask only of a cluster whose login node is off."""
    with contextlib.suppress(TpiError, ValueError):
        said = dict(json.loads(providers.machines_of(cluster).stop_reason(cluster.login.name)))
        if awaits_destroy(said) and not said.get("whole"):
            said["kept"] = "an earlier tpi archived only its jobs' outputs, and not all else that they wrote"
        return said
    return {}


def awaits_destroy(words: Words) -> bool:
    return words.get("why") == "teardown" and not words["kept"]


def explain(cluster: Descriptor, words: Words) -> str | None:
    if not words:
        return None
    if awaits_destroy(words):
        return f"it was torn down into its archive. `tpi cluster destroy {cluster.id}` ends what still bills"
    if words["why"] == "teardown":
        return (
            f"its teardown stopped it, and kept its disk, because {words['kept']}. "
            f"`tpi cluster start {cluster.id}` gets at its files, and `tpi cluster destroy {cluster.id}` ends "
            "what still bills"
        )
    why = {
        "idle": "it was idle, and an operator's next push starts it",
        "budget": f"it had spent its budget of {text.dollars((words['budget'] or {}).get('dollars'))}",
    }.get(words["why"], "it had been ordered to stop")
    return why + f"; {words['kept']}" * bool(words["kept"])


def require_budget(cluster: Descriptor, words: Words) -> None:
    """It would only stop again."""
    if charges.is_prepaid(cluster.charges) and "standing" not in words:  # An earlier tpi counted the block's workers.
        return
    spent, budget = words["budget"] if words.get("why") == "budget" else {}, cluster.spending.get("budget")
    same = spent and budget and budget["period"] == spent["period"] and budget["dollars"] <= spent["dollars"]
    if same and usage.period_start(spent["period"], time.time()) <= words["at"]:
        raise TpiError(
            f"'{cluster.id}' has spent its budget of {text.dollars(spent['dollars'])}. "
            f"Raise `budget` in its stack file, and run `tpi cluster edit {cluster.id} --start`."
        )
