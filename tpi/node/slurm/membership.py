"""Getting workers into Slurm's controller and out of it, on the login node, with as few restarts as Slurm allows.

A new worker is a dynamic node, which the running controller is told of and keeps in its saved state. It is a static
one, in a file that the controller reads only as it starts, if it is the login node, if the cluster has a topology, or
if Slurm is older than 23.11. A node keeps its kind for life, since the controller would end the jobs of one that went.
"""

import logging
import re
import subprocess
import time
from collections.abc import Collection
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, read_or_empty, write_if_changed, write_json
from tpi.formats import layout, parsing, slurm_nodes
from tpi.formats.slurm_nodes import Definition, Workers
from tpi.node import slurm
from tpi.node.slurm import core_layouts, nodes, topology

log = logging.getLogger(__name__)

MAX_NODES = 1024  # The controller's table cannot grow while it runs.

_HEADER = "# Written by tpi from the cluster's stack file. Edits here are lost.\n"
_LOCK = Path("/run/tpi-slurm-nodes.lock")
_FIRST_DYNAMIC = (23, 11)  # In 22.05 such a node can be in no topology, and a restart miscounts what it holds.
_UP_WITHIN = 120

Definitions = dict[str, Definition]


def prepare() -> None:
    """Write the files with which the controller can start."""
    with locked(_LOCK):
        workers = read_workers()
        _write_files(workers)
        if _is_active() and _answers():  # One that no longer lets workers sleep forgets which are off.
            _settle(workers, before_a_start=True)


def apply() -> bool:
    """Bring the running controller in line with the last update. False if a node that is in use has to wait."""
    with locked(_LOCK):
        workers = read_workers()
        outdated = core_layouts.outdated(workers["nodes"], _earlier())
        if not core_layouts.without_jobs(outdated):
            return _apply(workers, set()) and not outdated
        with core_layouts.no_job_starts():
            idle = core_layouts.without_jobs(outdated)
            return _apply(workers, idle) and idle == outdated


def _apply(workers: Workers, with_new_layouts: set[str]) -> bool:
    dynamic = _write_files(workers, with_new_layouts)
    if any("State" not in workers["nodes"][name] for name in with_new_layouts):
        # The controller takes the cores of this node's own GPUs from its slurmd, and only the first time that it hears.
        subprocess.run(["systemctl", "try-restart", "slurmd"])
    before = nodes.details()
    is_done = _create_and_delete(dynamic, before)
    # The controller makes its tree of switches only as it starts.
    misses_nodes = bool(dynamic.keys() - before.keys() and read_or_empty(slurm_nodes.TOPOLOGY))
    if misses_nodes or read_or_empty(slurm_nodes.LOADED) != _for_a_start():
        _restart_controller()
    _settle(workers)
    return is_done


def read_workers() -> Workers:
    return parsing.loads(Workers, slurm_nodes.WORKERS.read_bytes(), slurm_nodes.WORKERS)


def parse(conf: str) -> Definitions:
    """The nodes in a text of slurm.conf's form, as tpi writes it."""
    lines = re.findall(r"(?m)^NodeName=(\S+)(.*)", conf)
    return {name: dict(re.findall(r"(\w+)=(\S+)", rest)) for name, rest in lines}


def wanted_topology(workers: Workers) -> str:
    """None of tpi's, if the stack has a plugin of its own."""
    if "topologyplugin" in workers["own_settings"]:
        return ""
    return topology.conf(list(workers["nodes"]), workers["topology"])


def current_topology() -> str:
    """What tpi has written in topology.conf."""
    return read_or_empty(slurm_nodes.TOPOLOGY).partition(_HEADER)[2]


def _has_dynamic_nodes() -> bool:
    version = re.search(r"(\d+)\.(\d+)", slurm.call("/usr/sbin/slurmctld", "-V"))
    return bool(version and (int(version[1]), int(version[2])) >= _FIRST_DYNAMIC)


def _created() -> Definitions:
    return parsing.read(Definitions, slurm_nodes.CREATED) or {}


def _were_static() -> Definitions:
    """An earlier tpi had the nodes in slurm.conf itself."""
    return parse(read_or_empty(slurm_nodes.STATIC) or read_or_empty(layout.CLUSTER / "slurm.conf"))


def _were_dynamic() -> Definitions:
    return parse(read_or_empty(slurm_nodes.DYNAMIC)) | _created()


def _earlier() -> Definitions:
    return _were_dynamic() | _were_static()


def _write_files(workers: Workers, with_new_layouts: Collection[str] = ()) -> Definitions:
    """Gives the dynamic nodes."""
    was_static, was_dynamic, own = _were_static(), _were_dynamic(), workers["own_settings"]
    wanted = core_layouts.described(workers["nodes"], was_dynamic | was_static, with_new_layouts)
    write_if_changed(slurm_nodes.GRES, _HEADER + core_layouts.gres_lines(workers, wanted))
    tree, can_create = wanted_topology(workers), _has_dynamic_nodes()

    def is_dynamic(name: str) -> bool:
        if name in was_static or not can_create:
            return False
        return name in was_dynamic or ("State" in wanted[name] and not tree and "topologyplugin" not in own)

    dynamic = {name: definition for name, definition in wanted.items() if is_dynamic(name)}
    static = {name: definition for name, definition in wanted.items() if name not in dynamic}
    # A restarted container has a new address, which from 23.11 on the controller takes from its registration.
    key, value = ("MaxNodeCount", MAX_NODES) if can_create else ("CommunicationParameters", "NoAddrCache")
    settings = "" if key.lower() in own else f"{key}={value}\n"
    # Every command reads these files, so the tree is there for as long as the plugin is named.
    if tree:
        write_if_changed(slurm_nodes.TOPOLOGY, _HEADER + tree)
        settings += "TopologyPlugin=topology/tree\n"
    write_if_changed(slurm_nodes.DYNAMIC, _HEADER + _lines(dynamic))
    write_if_changed(slurm_nodes.STATIC, _HEADER + settings + _lines(static))
    if not tree and current_topology():
        slurm_nodes.TOPOLOGY.unlink(missing_ok=True)
    return dynamic


def _lines(definitions: Definitions) -> str:
    return "".join(slurm_nodes.line(name, definition) + "\n" for name, definition in definitions.items())


def _for_a_start() -> str:
    return read_or_empty(slurm_nodes.STATIC) + read_or_empty(slurm_nodes.TOPOLOGY)


def _create_and_delete(wanted: Definitions, present: dict[str, nodes.Details]) -> bool:
    """Nodes that an admin has created by hand are left alone. Gives whether all could be done."""
    created, kept = _created(), set(present)
    is_done = True
    for name, definition in list(created.items()):
        if name in wanted and slurm_nodes.hardware(definition) == slurm_nodes.hardware(wanted[name]):
            if name in present and definition != wanted[name]:
                _change_in_place(name, definition, wanted[name])
            created[name] = wanted[name]
        elif name not in present or _delete(name, is_gone=name not in wanted):
            del created[name]
            kept.discard(name)
        else:
            is_done = False
    created = wanted | created
    if created != _created():  # Before they are created, or one that is removed after a crash here would stay for good.
        write_json(slurm_nodes.CREATED, created)
    for name in (name for name in wanted if name not in kept):
        _create(name, wanted[name], present.get(name))
    return is_done


def _create(name: str, definition: Definition, earlier: nodes.Details | None) -> None:
    line = slurm_nodes.line(name, {"NodeAddr": slurm_nodes.NOWHERE} | definition)
    try:
        slurm.call("scontrol", "create", *line.split())
    except slurm.SlurmError as error:
        if "already exists" not in str(error):  # Slurm hides a node that it cannot find, until that registers.
            raise
    if earlier and "DRAIN" in earlier.flags:
        slurm.update_nodes([name], "State=DRAIN", f"Reason={earlier.reason or 'drained'}")


def _delete(name: str, *, is_gone: bool) -> bool:
    """Slurm refuses while the node has a job or is in a reservation."""
    if is_gone:  # A dead node would never finish with its last job.
        slurm.update_nodes([name], "State=DOWN", "Reason=tpi:removed")
    try:
        slurm.call("scontrol", "delete", f"NodeName={name}")
    except slurm.ControllerUnavailable:
        raise
    except slurm.SlurmError as error:
        log.warning("Slurm keeps %s as it was, for now: %s", name, error)
        return False
    return True


def _change_in_place(name: str, old: Definition, new: Definition) -> None:
    if (features := new.get("Features", "")) != old.get("Features", ""):
        slurm.update_nodes([name], f"AvailableFeatures={features}", f"ActiveFeatures={features}")
    if (weight := new.get("Weight", "1")) != old.get("Weight", "1"):
        slurm.update_nodes([name], f"Weight={weight}")


def _settle(workers: Workers, *, before_a_start: bool = False) -> None:
    """Correct what the controller takes from its saved state, or assumes of a new node."""
    wanted = workers["nodes"]
    present = {name: node for name, node in nodes.details().items() if name in wanted}
    addresses = {name: wanted[name]["NodeAddr"] for name in present if "NodeAddr" in wanted[name]}
    off = [name for name, node in present.items() if node.flags & {"POWERED_DOWN", "POWERING_DOWN"}]
    if off and not workers["sleeps"]:
        # Slurm gives jobs to a node that has yet to register, and expects something to switch it on.
        slurm.update_nodes(off, "State=NoResp")
        if before_a_start and _has_dynamic_nodes():  # It would forget one that it has only by a name that is gone.
            addresses = {name: slurm_nodes.NOWHERE for name in off if present[name].address == name} | addresses
    if moved := {name: address for name, address in addresses.items() if address != present[name].address}:
        slurm.update_nodes(list(moved), f"NodeAddr={','.join(moved.values())}")


def _restart_controller() -> None:
    """Jobs run on, and commands wait for it."""
    log.info("Restarting Slurm's controller, which reads its nodes and switches only as it starts.")
    subprocess.run(["systemctl", "restart", "slurmctld"])
    deadline = time.monotonic() + _UP_WITHIN
    while not _answers():
        if not _is_active() or time.monotonic() > deadline:
            last = read_or_empty("/var/log/slurm/slurmctld.log").splitlines()[-4:]
            raise TpiError("\n".join(["Slurm's controller did not come up with its new nodes:", *last]))
        time.sleep(0.1)


def _is_active() -> bool:
    return subprocess.run(["systemctl", "is-active", "--quiet", "slurmctld"]).returncode == 0


def _answers() -> bool:
    try:
        return "UP" in slurm.call("scontrol", "ping", timeout=3)
    except slurm.SlurmError:
        return False


def ask_to_register(names: Collection[str]) -> None:
    """The controller never asks a node that it takes to be off, so these nodes' own daemons have them speak up."""
    for name in names:
        write_if_changed(slurm_nodes.REGISTER / name, "")
