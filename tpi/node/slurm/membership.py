"""Getting workers into Slurm's controller and out of it, on the login node, with as few restarts as Slurm allows.

A new worker is a dynamic node, which the running controller is told of and keeps in its saved state. It is a static
one, in a file that the controller reads only as it starts, if it is the login node, if the cluster has a topology, if
the stack's settings name it, or if Slurm is older than 23.11. A static node stays one for life, since the controller
would end the jobs of one that went.
"""

import logging
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from tpi.files import locked, read_or_empty, write_if_changed, write_json
from tpi.formats import layout, parsing, slurm_nodes
from tpi.formats.operator_verbs import FOR_UPDATE
from tpi.formats.slurm_nodes import Definition, Workers
from tpi.node import slurm
from tpi.node.slurm import controller, core_layouts, nodes, topology

log = logging.getLogger(__name__)

_TABLE_SIZE = 1024  # The controller's table of nodes cannot grow while it runs.
_LOCK = Path("/run/tpi-slurm-nodes.lock")
_FIRST_DYNAMIC = (23, 11)  # In 22.05 such a node can be in no topology, and a restart miscounts what it holds.

Definitions = dict[str, Definition]


def prepare() -> None:
    """Write the files with which the controller can start."""
    with locked(_LOCK):
        workers = read_workers()
        _write_files(workers)
        if (
            controller.is_active() and controller.answers()
        ):  # One that no longer lets workers sleep forgets which are off.
            _settle(workers, before_a_start=True)


def restart() -> None:
    """For new settings, or a controller that is down."""
    with locked(_LOCK):
        _write_files(read_workers())
        controller.restart()


def apply(*, may_restart: bool = True) -> bool:
    """Bring the running controller in line with the last update. False if something has to wait."""
    with locked(_LOCK):
        workers = read_workers()
        outdated = core_layouts.outdated(workers["nodes"], _earlier())
        with core_layouts.kept_idle(outdated if may_restart else set()) as idle:
            return _apply(workers, idle, may_restart) and idle == outdated


def _apply(workers: Workers, with_new_layouts: set[str], may_restart: bool) -> bool:
    dynamic = _write_files(workers, with_new_layouts)
    if any("State" not in workers["nodes"][name] for name in with_new_layouts):
        # The controller takes the cores of this node's own GPUs from its slurmd, and only the first time that it hears.
        subprocess.run(["systemctl", "try-restart", "slurmd"])
    before = nodes.details()
    # The controller makes its tree of switches only as it starts.
    misses_nodes = bool(dynamic.keys() - before.keys() and read_or_empty(slurm_nodes.TOPOLOGY))
    needs_restart = misses_nodes or read_or_empty(slurm_nodes.LOADED) != _for_a_start()
    if needs_restart and not may_restart:
        return False
    is_done = _create_and_delete(dynamic, workers["nodes"].keys() - dynamic.keys(), before)
    if needs_restart:
        controller.restart()
    else:
        controller.note_good_nodes()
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
    return read_or_empty(slurm_nodes.TOPOLOGY).partition(slurm_nodes.HEADER)[2]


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
    write_if_changed(slurm_nodes.GRES, slurm_nodes.HEADER + core_layouts.gres_lines(workers, wanted))
    tree, can_create = wanted_topology(workers), _has_dynamic_nodes()

    def is_dynamic(name: str) -> bool:
        if name in was_static or name in workers.get("named", ()) or not can_create:
            return False
        return name in was_dynamic or ("State" in wanted[name] and not tree and "topologyplugin" not in own)

    dynamic = {name: definition for name, definition in wanted.items() if is_dynamic(name)}
    static = {name: definition for name, definition in wanted.items() if name not in dynamic}
    # A restarted container has a new address, which from 23.11 on the controller takes from its registration.
    key, value = ("MaxNodeCount", _TABLE_SIZE) if can_create else ("CommunicationParameters", "NoAddrCache")
    settings = "" if key.lower() in own else f"{key}={value}\n"
    # Every command reads these files, so the tree is there for as long as the plugin is named.
    if tree:
        write_if_changed(slurm_nodes.TOPOLOGY, slurm_nodes.HEADER + tree)
        settings += "TopologyPlugin=topology/tree\n"
    write_if_changed(slurm_nodes.DYNAMIC, slurm_nodes.HEADER + _lines(dynamic))
    write_if_changed(slurm_nodes.STATIC, slurm_nodes.HEADER + settings + _lines(static))
    if not tree and current_topology():
        slurm_nodes.TOPOLOGY.unlink(missing_ok=True)
    return dynamic


def _lines(definitions: Definitions) -> str:
    return "".join(slurm_nodes.line(name, definition) + "\n" for name, definition in definitions.items())


def _for_a_start() -> str:
    return read_or_empty(slurm_nodes.STATIC) + read_or_empty(slurm_nodes.TOPOLOGY)


def _create_and_delete(wanted: Definitions, static: Collection[str], present: dict[str, nodes.Details]) -> bool:
    """Nodes that an admin has created by hand are left alone. Gives whether all could be done."""
    created, kept = _created(), set(present)
    is_done = True
    for name, definition in list(created.items()):
        if name in static:  # The controller still saves it as a dynamic node, so it has to be deleted when it goes.
            continue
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
    # Slurm drops the reason as a new node first registers, and an update would then not know the drain for its own.
    if earlier and "DRAIN" in earlier.flags and earlier.reason not in (FOR_UPDATE, core_layouts.REASON):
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
        # None is marked twice: if it has registered just now, it would get no job until the controller's next ping.
        if unmarked := [name for name in off if "NOT_RESPONDING" not in present[name].flags]:
            slurm.update_nodes(unmarked, "State=NoResp")
        if before_a_start and _has_dynamic_nodes():  # It would forget one that it has only by a name that is gone.
            addresses = {name: slurm_nodes.NOWHERE for name in off if present[name].address == name} | addresses
    if moved := {name: address for name, address in addresses.items() if address != present[name].address}:
        slurm.update_nodes(list(moved), f"NodeAddr={','.join(moved.values())}")


def ask_to_register(names: Collection[str]) -> None:
    """The controller never asks a node that it takes to be off, so these nodes' own daemons have them speak up."""
    for name in names:
        write_if_changed(slurm_nodes.REGISTER / name, "")
