"""How each framework is launched: a worker's steps, its processes and their variables."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tpi.formats.job_record import JobRecord, Rank, Resources, Settings

# The barriers at which a worker's shell waits. All workers pass these together:
PREPARED = "prepared"  # The commands before the launch have run.
HEAD_UP, JOINED = "head-up", "joined"  # Ray's head has started, and then its other nodes have.
LAUNCH_ENDED, ALL_ENDED = "launch-ended", "all-ended"
# At these it waits for its own worker alone:
BEGUN = "begun"  # For it to take hold of the sandbox's folders in memory.
PROCESSES = "processes"  # For it to run the ranks or replicas.
HOLD = "hold"  # For ever, in a job that has no commands.
# The launched command runs once for each of these:
JOB, NODE, PROCESS = "job", "node", "process"


class LaunchPlan(NamedTuple):
    """What all workers of an attempt agree on before they begin."""

    command: int  # The index of the launched command.
    shared: bool  # Whether it runs in one folder.
    uses_slurm: bool  # Whether a command starts tasks of its own on the other nodes.

    def prepares(self, spec: Settings) -> bool:
        """Whether any command comes before the launch."""
        return bool(spec["commands"]) if spec["roles"] else self.command > 0


class Run(NamedTuple):
    """A step that runs a command."""

    command: str
    index_in_file: int | None = None  # None for one of tpi's own.
    setup: str = ""  # Bash that goes before it.


Step = Run | str  # A command or a barrier.


class Place(NamedTuple):
    """Where a worker stands among those of its attempt."""

    rank: int
    nodes: list[str]
    port: int  # Free on the first node.
    shift: int = 0  # What this worker adds to the job's `ports` for them to be free.

    @property
    def node(self) -> str:
        return self.nodes[self.rank]


class Process(NamedTuple):
    """A rank, or a replica of a deployment."""

    number: int
    label: str
    command: str
    variables: dict[str, str]
    memory_mb: int | None = None
    setup: str = ""  # Bash that goes before its command.


def launch_index(commands: list[str], launch: str | None) -> int:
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


def steps_before_launch(job: JobRecord, place: Place, plan: LaunchPlan) -> list[Step]:
    """The first steps of a worker's shell. If they end at PREPARED, `steps_from_launch` follow."""
    spec, runs = job["spec"], _runs(job)
    if spec["roles"]:
        return [*runs, PREPARED]
    if not runs:
        return [HOLD]
    if len(place.nodes) == 1 and spec["framework"] == "simple" and not plan.uses_slurm:
        return [*runs]
    return [*runs[: plan.command], PREPARED]


def steps_from_launch(job: JobRecord, place: Place, plan: LaunchPlan, per: str, ray_folder: str) -> list[Step]:
    """The launch, which runs once `per` job, node or process, and all that follows it."""
    spec, first, runs = job["spec"], place.rank == 0, _runs(job)
    if spec["roles"]:
        return [PROCESSES]
    steps: list[Step] = [runs[plan.command]]
    if spec["framework"] in ("mpi", "deployment") or per == PROCESS:
        steps = [PROCESSES]
    elif spec["framework"] == "ray":
        start = Run(_ray_start(job["resources"], place, ray_folder))
        steps = [start, HEAD_UP, JOINED, *steps] if first else [HEAD_UP, start, JOINED]
    elif per == JOB and not first:
        steps = []
    if later := runs[plan.command + 1 :]:
        steps += [LAUNCH_ENDED, *later] if first else [LAUNCH_ENDED]
    # The first node's commands use what the others have prepared, so those stay.
    if not first and (spec["framework"] == "ray" or per == JOB or plan.uses_slurm):
        steps.append(ALL_ENDED)
    return steps


def name_of(step: Step) -> str:
    """What a message calls a step that has failed."""
    if not isinstance(step, Run):
        return "bash"
    return "ray start" if step.index_in_file is None else step.command


def _runs(job: JobRecord) -> list[Run]:
    return [Run(command, index) for index, command in enumerate(job["spec"]["commands"])]


def _ray_start(resources: Resources, place: Place, folder: str) -> str:
    """Ray would take the whole machine's cores and memory, and ports that another job's Ray may have."""
    command = ["ray", "start", "--disable-usage-stats", "--min-worker-port=0", "--max-worker-port=0"]
    command += ["--dashboard-agent-listen-port=0", f"--num-cpus={resources['cpus']}", f"--num-gpus={resources['gpus']}"]
    if place.rank:
        command.append(f"--address={place.nodes[0]}:{place.port}")
    else:
        command += ["--head", f"--port={place.port}", "--include-dashboard=false", f"--temp-dir={folder}"]
    room = "$(($(stat -fc '%a * %S' /dev/shm) * 9 / 10))"
    share = resources["memory_mb"] * 300_000  # Ray's own 30%, but of the job's memory.
    store = f"__tpi_store={room}; ((__tpi_store < {share})) || __tpi_store={share}"
    start = f'{shlex.join(command)} --node-ip-address="$TPI_NODE_IP" --object-store-memory=$__tpi_store'
    return f'{store}; __tpi_said=$({start} 2>&1) || {{ __tpi_code=$?; echo "$__tpi_said"; (exit $__tpi_code); }}'


def per_node(job: JobRecord) -> int:
    """How many ranks each node has."""
    return job["spec"]["processes"] or job["resources"]["gpus"] or 1


def common_variables(job: JobRecord, place: Place, token: str) -> dict[str, str]:
    """For all of a worker's commands. torchrun takes the default of each flag from PET_*."""
    variables = {"MASTER_ADDR": place.nodes[0], "MASTER_PORT": str(place.port)} | _port_variables(job, place.shift)
    if job["spec"]["framework"] == "pytorch":
        variables |= {"PET_NPROC_PER_NODE": str(per_node(job)), "PET_MASTER_PORT": str(place.port)}
        if job["placeholder_gpus"] or not job["resources"]["gpus"]:  # Or each of accelerate's ranks trains alone.
            variables["ACCELERATE_USE_CPU"] = "true"
    if job["spec"]["framework"] == "ray":  # Without a token, anyone on the cluster could run code as this user.
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "RAY_USAGE_STATS_ENABLED": "0"}
        variables["RAY_ADDRESS"] = f"{place.nodes[0]}:{place.port}"
    return variables


def launch_variables(job: JobRecord, place: Place, ports: list[int]) -> dict[str, str]:
    """For the launched command alone: they would have any other wait for its peers. Each node has a free port."""
    rank, count = str(place.rank), str(len(place.nodes))
    if job["spec"]["framework"] == "pytorch":
        rendezvous = {"PET_NNODES": count, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": place.nodes[0]}
        return rendezvous | lightning_variables(place) | {"NODE_RANK": rank, "RANK": rank, "WORLD_SIZE": count}
    if job["spec"]["framework"] == "tensorflow":
        workers = [f"{node}:{port}" for node, port in zip(place.nodes, ports, strict=True)]
        task = {"type": "worker", "index": place.rank}
        return {"TF_CONFIG": json.dumps({"cluster": {"worker": workers}, "task": task})}
    return {}


def batch_variables(job: JobRecord, place: Place, directives: Mapping[str, str]) -> dict[str, str]:
    """What sbatch would make of a script's `#SBATCH` lines, with the nodes and GPUs that the job really has."""
    variables = dict(directives)
    if each := variables.get("SLURM_NTASKS_PER_NODE"):
        variables["SLURM_NTASKS"] = str(int(each) * len(place.nodes))
    if variables.pop("SLURM_GPUS_PER_NODE", None) and job["resources"]["gpus"]:
        variables["SLURM_GPUS_PER_NODE"] = str(job["resources"]["gpus"])
    return variables


def lightning_variables(place: Place) -> dict[str, str]:
    """The default of `num_nodes`, for its Trainer and for Fabric."""
    return dict.fromkeys(("PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), str(len(place.nodes)))


def rank_hosts(job: JobRecord, nodes: list[str]) -> list[str]:
    """The node of each MPI rank."""
    if not job["plan"]["ranks"]:
        return [node for node in nodes for _ in range(per_node(job))]
    placed = zip(nodes, job["plan"]["ranks"], strict=True)
    hosts = {rank["rank"]: node for node, ranks in placed for rank in ranks}
    return [hosts[rank] for rank in sorted(hosts)]


def replicas(job: JobRecord, nodes: int) -> list[int]:
    """How many replicas each node has. A job that comes back on fewer nodes has no more on each than before."""
    total, least = job["spec"]["replicas"] or nodes, job["plan"]["nodes"][0]
    each, extra = divmod(total, max(nodes, least))
    return [max(1, each + (node < extra)) for node in range(nodes)]


def processes(
    job: JobRecord, place: Place, command: str, devices: dict[str, str], shifts: Sequence[int] = ()
) -> list[Process]:
    """The ranks or replicas that this worker starts side by side.

    `devices` are the variables that list the worker's GPUs. Each replica adds one of `shifts` to its ports.
    """
    if job["spec"]["framework"] == "deployment":
        return _replica_processes(job, place, command, devices, shifts)
    if job["plan"]["ranks"]:
        return _role_processes(job["spec"], job["plan"]["ranks"], place, devices)
    found, each = [], per_node(job)
    for index in range(each):
        number = place.rank * each + index
        variables = _rank_variables(number, index, len(place.nodes) * each)
        if job["spec"]["framework"] == "pytorch":
            variables |= _torch_rank_variables(job, place, index)
        found.append(Process(number, f"rank {number}", command, variables))
    return found


def _replica_processes(
    job: JobRecord, place: Place, command: str, devices: dict[str, str], shifts: Sequence[int]
) -> list[Process]:
    found, spread = [], replicas(job, len(place.nodes))
    gpus_each = job["resources"]["gpus"] // spread[place.rank]
    for index in range(spread[place.rank]):
        number = sum(spread[: place.rank]) + index
        variables = {"TPI_REPLICA": str(number), "TPI_REPLICAS": str(sum(spread))}
        if gpus_each:
            variables |= _some_gpus(devices, index * gpus_each, gpus_each)
        if job["spec"]["ports"]:
            variables |= _port_variables(job, shifts[index])
        found.append(Process(number, f"replica {number}", command, variables))
    return found


def _role_processes(spec: Settings, ranks: list[list[Rank]], place: Place, devices: dict[str, str]) -> list[Process]:
    found, gpus_taken = [], 0
    for index, rank in enumerate(ranks[place.rank]):
        number, role = rank["rank"], rank["role"]
        variables = _rank_variables(number, index, sum(map(len, ranks)))
        variables |= {"TPI_ROLE": role, "TPI_GPUS": str(rank["gpus"])}
        variables |= _some_gpus(devices, gpus_taken, rank["gpus"])
        gpus_taken += rank["gpus"]
        command = spec["roles"][role]["command"]
        found.append(Process(number, f"rank {number} ({role})", command, variables, rank["memory_mb"]))
    return found


def _port_variables(job: JobRecord, shift: int) -> dict[str, str]:
    ports = [str(port + shift) for port in job["spec"]["ports"]]
    return {"PORT": ports[0], "TPI_PORTS": ",".join(ports)} if ports else {}


def _some_gpus(devices: dict[str, str], first: int, count: int) -> dict[str, str]:
    return {name: ",".join(value.split(",")[first : first + count]) for name, value in devices.items()}


def _rank_variables(rank: int, local_rank: int, world_size: int) -> dict[str, str]:
    return {"TPI_RANK": str(rank), "TPI_LOCAL_RANK": str(local_rank), "TPI_WORLD_SIZE": str(world_size)}


def _torch_rank_variables(job: JobRecord, place: Place, local_rank: int) -> dict[str, str]:
    """What torchrun would tell it, and what srun would, for the scripts that look there first."""
    each = per_node(job)
    rank, size = place.rank * each + local_rank, len(place.nodes) * each
    torchrun = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": each}
    srun = {"PROCID": rank, "NTASKS": size, "NPROCS": size, "LOCALID": local_rank, "NTASKS_PER_NODE": each}
    srun["CPUS_PER_TASK"] = max(1, job["resources"]["cpus"] // each)  # Scripts size their data loaders by it.
    values = torchrun | {"GROUP_RANK": place.rank} | {f"SLURM_{name}": value for name, value in srun.items()}
    return {name: str(value) for name, value in values.items()}
