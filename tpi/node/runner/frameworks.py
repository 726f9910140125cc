"""How each framework is launched: a worker's steps, its processes and their variables."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Job = dict[str, Any]

# Where a worker's shell waits. All workers pass these together:
PREPARED, HEAD_UP, JOINED = "prepared", "head-up", "joined"
LAUNCH_ENDED, ALL_ENDED = "launch-ended", "all-ended"
# At these it waits for its own worker alone:
BEGUN, PROCESSES, HOLD = "begun", "processes", "hold"
# The launched command runs once for each of these:
JOB, NODE, PROCESS = "job", "node", "process"


class Course(NamedTuple):
    """What all workers of an attempt agree on before they begin."""

    launch: int  # The index of the launched command.
    shared: bool  # Whether it runs in one folder.
    uses_slurm: bool  # Whether a command starts tasks of its own on the other nodes.

    def prepares(self, spec: dict[str, Any]) -> bool:
        return bool(spec["commands"]) if spec["roles"] else self.launch > 0


class Run(NamedTuple):
    command: str
    index_in_file: int | None = None  # None for one of tpi's own.


class Place(NamedTuple):
    """A worker's, in an attempt."""

    rank: int
    nodes: list[str]
    port: int  # Free on the first node.


class Process(NamedTuple):
    """A rank, or a replica of a deployment."""

    number: int
    label: str
    command: str
    variables: dict[str, str]
    memory_mb: int | None = None


def launched(commands: list[str], launch: str | None) -> int:
    """The index of the command that `launch` marks: by its number from 1, or by how it starts."""
    if launch is None:
        return len(commands) - 1
    if launch.isdecimal():
        matches = [int(launch) - 1] if 1 <= int(launch) <= len(commands) else []
    else:
        matches = [index for index, command in enumerate(commands) if command == launch]
        matches = matches or [index for index, command in enumerate(commands) if command.strip().startswith(launch)]
    if len(matches) != 1:
        raise ValueError(f'launch = "{launch}": expected the number of a command, from 1, or how just one starts.')
    return matches[0]


def preparation(job: Job, place: Place, course: Course) -> list[Run | str]:
    """What the worker's shell runs first, and where it waits. If that ends at PREPARED, `from_the_launch` follows."""
    spec, runs = job["spec"], _runs(job)
    if spec["roles"]:
        return [*runs, PREPARED]
    if not runs:
        return [HOLD]
    if len(place.nodes) == 1 and spec["framework"] == "simple" and not course.uses_slurm:
        return [*runs]
    return [*runs[: course.launch], PREPARED]


def from_the_launch(job: Job, place: Place, course: Course, per: str, ray_folder: str) -> list[Run | str]:
    spec, first, runs = job["spec"], place.rank == 0, _runs(job)
    if spec["roles"]:
        return [PROCESSES]
    steps: list[Run | str] = [runs[course.launch]]
    if spec["framework"] in ("mpi", "deployment") or per == PROCESS:
        steps = [PROCESSES]
    elif spec["framework"] == "ray":
        start = Run(_ray_start(job["resources"], place, ray_folder))
        steps = [start, HEAD_UP, JOINED, *steps] if first else [HEAD_UP, start, JOINED]
    elif per == JOB and not first:
        steps = []
    if later := runs[course.launch + 1 :]:
        steps += [LAUNCH_ENDED, *later] if first else [LAUNCH_ENDED]
    # The first node's commands use what the others have prepared, so those stay.
    if not first and (spec["framework"] == "ray" or per == JOB or course.uses_slurm):
        steps.append(ALL_ENDED)
    return steps


def _runs(job: Job) -> list[Run]:
    return [Run(command, index) for index, command in enumerate(job["spec"]["commands"])]


def _ray_start(resources: dict[str, int], place: Place, folder: str) -> str:
    """Ray would take the whole machine's cores and memory, and ports that another job's Ray may have."""
    command = ["ray", "start", "--disable-usage-stats", "--min-worker-port=0", "--max-worker-port=0"]
    command += ["--dashboard-agent-listen-port=0", f"--num-cpus={resources['cpus']}", f"--num-gpus={resources['gpus']}"]
    if place.rank:
        command.append(f"--address={place.nodes[0]}:{place.port}")
    else:
        command += ["--head", f"--port={place.port}", "--include-dashboard=false", f"--temp-dir={folder}"]
    room = "$(($(stat -fc '%a * %S' /dev/shm) * 9 / 10))"
    store = (
        f"__tpi_store={room}; ((__tpi_store < {(share := resources['memory_mb'] * 300_000)})) || __tpi_store={share}"
    )
    start = f'{shlex.join(command)} --node-ip-address="$TPI_NODE_IP" --object-store-memory=$__tpi_store'
    return f'{store}; __tpi_said=$({start} 2>&1) || {{ __tpi_code=$?; echo "$__tpi_said"; (exit $__tpi_code); }}'


def per_node(job: Job) -> int:
    return int(job["spec"]["processes"] or job["resources"]["gpus"] or 1)


def lasting_variables(job: Job, place: Place, token: str) -> dict[str, str]:
    """For all of a worker's commands. torchrun takes the default of each flag from PET_*."""
    variables = {"MASTER_ADDR": place.nodes[0], "MASTER_PORT": str(place.port)}
    if job["spec"]["framework"] == "pytorch":
        variables |= {"PET_NPROC_PER_NODE": str(per_node(job)), "PET_MASTER_PORT": str(place.port)}
        if job["placeholder_gpus"] or not job["resources"]["gpus"]:  # Or each of accelerate's ranks trains alone.
            variables["ACCELERATE_USE_CPU"] = "true"
    if job["spec"]["framework"] == "ray":  # Without a token, anyone on the cluster could run code as this user.
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "RAY_USAGE_STATS_ENABLED": "0"}
        variables["RAY_ADDRESS"] = f"{place.nodes[0]}:{place.port}"
    return variables


def launch_variables(job: Job, place: Place, ports: list[int]) -> dict[str, str]:
    """For the launched command alone: they would have any other wait for its peers. Each node has a free port."""
    rank, count = str(place.rank), str(len(place.nodes))
    if job["spec"]["framework"] == "pytorch":
        rendezvous = {"PET_NNODES": count, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": place.nodes[0]}
        return rendezvous | for_lightning(place) | {"NODE_RANK": rank, "RANK": rank, "WORLD_SIZE": count}
    if job["spec"]["framework"] == "tensorflow":
        workers = [f"{node}:{port}" for node, port in zip(place.nodes, ports, strict=True)]
        task = {"type": "worker", "index": place.rank}
        return {"TF_CONFIG": json.dumps({"cluster": {"worker": workers}, "task": task})}
    return {}


def batch_variables(job: Job, place: Place, directives: Mapping[str, str]) -> dict[str, str]:
    """What sbatch would make of a script's `#SBATCH` lines, with the nodes and GPUs that the job really has."""
    variables = dict(directives)
    if each := variables.get("SLURM_NTASKS_PER_NODE"):
        variables["SLURM_NTASKS"] = str(int(each) * len(place.nodes))
    if variables.pop("SLURM_GPUS_PER_NODE", None) and job["resources"]["gpus"]:
        variables["SLURM_GPUS_PER_NODE"] = str(job["resources"]["gpus"])
    return variables


def for_lightning(place: Place) -> dict[str, str]:
    """The default of `num_nodes`, for its Trainer and for Fabric."""
    return dict.fromkeys(("PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), str(len(place.nodes)))


def ranks(job: Job, nodes: int) -> list[list[dict[str, Any]]]:
    """Each node's MPI ranks."""
    each = per_node(job)
    return job["plan"]["ranks"] or [[{"rank": node * each + index} for index in range(each)] for node in range(nodes)]


def replicas(job: Job, nodes: int) -> list[int]:
    """How many each node has. One that comes back on fewer nodes has no more on each than it was pushed with."""
    total, least = job["spec"]["replicas"] or nodes, job["plan"]["nodes"][0]
    each, extra = divmod(total, max(nodes, least))
    return [max(1, each + (node < extra)) for node in range(nodes)]


def processes(
    job: Job, place: Place, command: str, devices: dict[str, str], shifts: Sequence[int] = ()
) -> list[Process]:
    """`devices` are the variables that list the worker's GPUs. Each replica adds one of `shifts` to its ports."""
    spec, found, taken = job["spec"], [], 0

    def gpus(count: int) -> dict[str, str]:
        nonlocal taken
        taken += count
        return {name: ",".join(value.split(",")[taken - count : taken]) for name, value in devices.items()}

    if spec["framework"] == "deployment":
        spread = replicas(job, len(place.nodes))
        for index in range(spread[place.rank]):
            number, share = sum(spread[: place.rank]) + index, job["resources"]["gpus"] // spread[place.rank]
            variables = {"TPI_REPLICA": str(number), "TPI_REPLICAS": str(sum(spread)), **(gpus(share) if share else {})}
            if ports := [str(port + shifts[index]) for port in spec["ports"]]:
                variables |= {"PORT": ports[0], "TPI_PORTS": ",".join(ports)}
            found.append(Process(number, f"replica {number}", command, variables))
        return found

    placed = ranks(job, len(place.nodes))
    for index, rank in enumerate(placed[place.rank]):
        number, size = rank["rank"], sum(map(len, placed))
        variables = {"TPI_RANK": str(number), "TPI_LOCAL_RANK": str(index), "TPI_WORLD_SIZE": str(size)}
        if role := rank.get("role"):
            variables |= {"TPI_ROLE": role, "TPI_GPUS": str(rank["gpus"]), "OMP_NUM_THREADS": str(rank["cpus"])}
            label, command = f"rank {number} ({role})", spec["roles"][role]["command"]
            found.append(Process(number, label, command, variables | gpus(rank["gpus"]), rank["memory_mb"]))
        else:
            if spec["framework"] == "pytorch":
                variables |= _of_a_torch_rank(job, place, index)
            found.append(Process(number, f"rank {number}", command, variables))
    return found


def _of_a_torch_rank(job: Job, place: Place, local_rank: int) -> dict[str, str]:
    """What torchrun would tell it, and what srun would, for the scripts that look there first."""
    each = per_node(job)
    rank, size = place.rank * each + local_rank, len(place.nodes) * each
    torchrun = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": each}
    srun = {"PROCID": rank, "NTASKS": size, "NPROCS": size, "LOCALID": local_rank, "NTASKS_PER_NODE": each}
    values = torchrun | {"GROUP_RANK": place.rank} | {f"SLURM_{name}": value for name, value in srun.items()}
    return {name: str(value) for name, value in values.items()}
