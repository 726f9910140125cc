"""How far a worker holds jobs to what Slurm gave them."""

from tpi.doctor.findings import OK, WARNING, Finding
from tpi.formats.confinement import Confinement
from tpi.formats.descriptor import Descriptor, Node

_CHECK = "confinement"


def finding(cluster: Descriptor, node: Node, held: Confinement | None, logins: list[str]) -> Finding:
    """`logins` are the users who can still open its GPUs outside a job."""
    name = node.name
    if not held:
        message = "It holds no job to its GPUs or cores, since no update has found it awake."
        return Finding(name, _CHECK, WARNING, message, "Run `pulumi up` while it is awake.")
    if waiting := " and ".join(what for what, state in _parts(held) if state == "waiting"):
        message = f"It will hold jobs to their {waiting} once those that run on it have ended."
        remedy = f"If it is never idle for long, `tpi cluster drain {name}` until this has gone."
        return Finding(name, _CHECK, WARNING, message, remedy)
    if logins:
        message = f"It will keep its GPUs from the logins of {', '.join(logins)} once those have none open."
        return Finding(name, _CHECK, WARNING, message, "Wait for that work to end, or have its owner end it.")
    cores = "Jobs share its cores." if cluster.traits.containers else "Jobs start on their cores, and can leave them."
    if held["cores"] == "yes":
        cores = "Jobs are held to their cores."
    if not node.gpus:
        return Finding(name, _CHECK, OK, cores)
    if held["gpus"] == "yes":
        return Finding(name, _CHECK, OK, f"Only the job that has a GPU can open it. {cores}")
    message = f"Only a variable keeps jobs and logins from others' GPUs, and a program can ignore it. {cores}"
    if cluster.placeholder_gpus:  # There is nothing to take, and nothing to mend.
        return Finding(name, _CHECK, OK, message)
    remedy = f"Give it cgroup v2 and no user namespace. `tpi ssh {name} -- sudo journalctl -t tpi-node` says more."
    return Finding(name, _CHECK, WARNING, message, remedy)


def _parts(held: Confinement) -> list[tuple[str, str]]:
    return [("GPUs", held["gpus"]), ("cores", held["cores"])]
