"""How each framework is launched: a worker's steps, its processes and their variables."""

import json
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

Job = dict[str, Any]

# Where a worker's shell waits. All workers pass these together:
CHECKED_OUT, PREPARED, HEAD_UP, JOINED = "checked-out", "prepared", "head-up", "joined"
LAUNCH_ENDED, ALL_ENDED = "launch-ended", "all-ended"
# At these it waits for its own worker alone:
PROCESSES, HOLD = "processes", "hold"


class Run(NamedTuple):
    command: str
    index_in_file: int | None = None  # None for one of tpi's own.


class Place(NamedTuple):
    """A worker's, in an attempt."""

    rank: int
    nodes: list[str]
    port: int  # Free on the first node.


class Process(NamedTuple):
    """An MPI rank, or a replica of a deployment."""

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


def steps(job: Job, place: Place, ray_folder: str) -> list[Run | str]:
    """What the worker's shell runs, and where it waits. It may use the first worker's folder from the start."""
    return [*[CHECKED_OUT] * (len(place.nodes) > 1), *_steps(job, place, ray_folder)]


def _steps(job: Job, place: Place, ray_folder: str) -> list[Run | str]:
    spec, first = job["spec"], place.rank == 0
    runs = [Run(command, index) for index, command in enumerate(spec["commands"])]
    if spec["roles"]:
        return [*runs, PREPARED, PROCESSES]
    if not runs:
        return [HOLD]
    if len(place.nodes) == 1 and spec["framework"] == "simple":
        return [*runs]
    index = launched(spec["commands"], spec["launch"])
    middle: list[Run | str] = [PROCESSES if spec["framework"] in ("mpi", "deployment") else runs[index]]
    later: list[Run | str] = [LAUNCH_ENDED, *runs[index + 1 :] * first] if runs[index + 1 :] else []
    if spec["framework"] == "ray":
        start = Run(_ray_start(job["resources"], place, ray_folder))
        middle = [start, HEAD_UP, JOINED, *middle] if first else [HEAD_UP, start, JOINED]
        later += [ALL_ENDED] * (not first)
    return [*runs[:index], PREPARED, *middle, *later]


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
    if job["spec"]["framework"] == "ray":  # Without a token, anyone on the cluster could run code as this user.
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "RAY_USAGE_STATS_ENABLED": "0"}
        variables["RAY_ADDRESS"] = f"{place.nodes[0]}:{place.port}"
    return variables


def launch_variables(job: Job, place: Place, ports: list[int]) -> dict[str, str]:
    """For the launched command alone: they would have any other wait for its peers. Each node has a free port."""
    rank, count = str(place.rank), str(len(place.nodes))
    if job["spec"]["framework"] == "pytorch":
        rendezvous = {"PET_NNODES": count, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": place.nodes[0]}
        return rendezvous | {"NODE_RANK": rank, "RANK": rank, "WORLD_SIZE": count}
    if job["spec"]["framework"] == "tensorflow":
        workers = [f"{node}:{port}" for node, port in zip(place.nodes, ports, strict=True)]
        task = {"type": "worker", "index": place.rank}
        return {"TF_CONFIG": json.dumps({"cluster": {"worker": workers}, "task": task})}
    return {}


def ranks(job: Job, nodes: int) -> list[list[dict[str, Any]]]:
    """Each node's MPI ranks."""
    each = per_node(job)
    return job["plan"]["ranks"] or [[{"rank": node * each + index} for index in range(each)] for node in range(nodes)]


def replicas(job: Job, nodes: int) -> list[int]:
    """How many each node has. One that comes back on fewer nodes has no more on each than it was pushed with."""
    total, least = job["spec"]["replicas"] or nodes, job["plan"]["nodes"][0]
    each, extra = divmod(total, max(nodes, least))
    return [max(1, each + (node < extra)) for node in range(nodes)]


def processes(job: Job, place: Place, devices: dict[str, str], shifts: Sequence[int] = ()) -> list[Process]:
    """`devices` are the variables that list the worker's GPUs. Each replica adds one of `shifts` to its ports."""
    spec, found, taken = job["spec"], [], 0

    def gpus(count: int) -> dict[str, str]:
        nonlocal taken
        taken += count
        return {name: ",".join(value.split(",")[taken - count : taken]) for name, value in devices.items()}

    command = "" if spec["roles"] else spec["commands"][launched(spec["commands"], spec["launch"])]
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
            found.append(Process(number, f"rank {number}", command, variables))
    return found
