"""Why a cluster stopped itself, as it left word."""

import contextlib
import json
import time
from typing import Any

from tpi import text
from tpi.components import machines
from tpi.errors import TpiError
from tpi.node import usage
from tpi.spec.descriptor import Descriptor

Words = dict[str, Any]  # `why`, `at`, `spent`, `budget`, and `kept`, which says why it must not be destroyed.


def read(cluster: Descriptor) -> Words:
    """Empty unless it did. Ask only of a cluster whose login node is off."""
    with contextlib.suppress(TpiError, ValueError):
        return dict(json.loads(machines.of_cluster(cluster).last_words(cluster.login.name)))
    return {}


def awaits_destroy(words: Words) -> bool:
    return words.get("why") == "teardown" and not words["kept"]


def explain(cluster: Descriptor, words: Words) -> str | None:
    if not words:
        return None
    if awaits_destroy(words):
        return "it was torn down, and an operator's next command destroys it"
    if words["why"] == "teardown":
        return (
            f"its teardown stopped it, and kept its disk, because {words['kept']}. "
            f"`tpi cluster start {cluster.id}` gets at its files"
        )
    why = {
        "idle": "it was idle, and an operator's next push starts it",
        "budget": f"it had spent its budget of {text.dollars((words['budget'] or {}).get('dollars'))}",
    }.get(words["why"], "it had been ordered to stop")
    return why + f"; {words['kept']}" * bool(words["kept"])


def require_budget(cluster: Descriptor, words: Words) -> None:
    """It would only stop again."""
    spent, budget = words["budget"] if words.get("why") == "budget" else {}, cluster.spending.get("budget")
    same = spent and budget and budget["period"] == spent["period"] and budget["dollars"] <= spent["dollars"]
    if same and usage.period_start(spent["period"], time.time()) <= words["at"]:
        raise TpiError(
            f"'{cluster.id}' has spent its budget of {text.dollars(spent['dollars'])}. "
            f"Raise `budget` in its stack file, and run `tpi cluster edit {cluster.id} --start`."
        )
