"""What only the cluster can tell of an edit, asked by a plan and by the update before it changes anything."""

import re
import subprocess
import tempfile

from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.operator_verbs import VET, VetReply, VetRequest
from tpi.node.rpc.serving import answer, table
from tpi.node.system import accounts, machine_env, team_groups


def _vet(request: VetRequest) -> VetReply:
    try:
        for name, uid in request["uids"].items():
            accounts.check_free(name, uid, set(request["leaving"]))
        team_groups.check_free(request.get("gids", {}), set(request["leaving"]))
        if request["slurm"]:
            _require_readable(request["slurm"], request["earlier_keys"])
    except TpiError as error:
        return {"refused": str(error)}
    return {"refused": None}


def _require_readable(settings: dict[str, list[str]], earlier_keys: list[str]) -> None:
    """Raise unless this version of Slurm takes these settings beside tpi's own."""
    replaced = {key.lower() for key in (*settings, *earlier_keys)}
    current = (layout.CLUSTER / "slurm.conf").read_text().splitlines()
    lines = [line for line in current if line.partition("=")[0].lower() not in replaced]
    own = [f"{key}={value}" for key, values in settings.items() for value in values]
    if not _complaint(lines + own):
        return
    for count, line in enumerate(own, 1):  # Not every version says which line it is.
        if complaint := _complaint(lines + own[:count]):
            key = line.partition("=")[0]
            detail = "" if "pass" in key.lower() else f" {complaint}"
            raise TpiError(f"slurm.{key}: the cluster's Slurm refuses this.{detail}")


def _complaint(lines: list[str]) -> str | None:
    """What Slurm has against a slurm.conf of these lines, if anything."""
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as file:
        print(*lines, sep="\n", file=file, flush=True)
        environment = machine_env.FIXED | {"SLURM_CONF": file.name}
        done = subprocess.run(["scontrol", "show", "hostnames", "x"], env=environment, capture_output=True, text=True)
    errors = [re.sub(r"^(\w+: )+", "", line) for line in done.stderr.splitlines() if file.name not in line]
    return next(iter(errors), "It cannot be parsed.") if done.returncode else None


HANDLERS = table(answer(VET, _vet))
