"""How many threads a job's processes start. Left alone, each library starts one for every core of the machine."""

import math
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from tpi.formats.job_record import JobRecord, Rank
from tpi.node.environments.command_sources import Source
from tpi.node.runner import frameworks, launch_scope

MOST_FILES = 50  # Of a command's sources, since the start waits for them. Launchers are called near the top.

# MKL, OpenBLAS, BLIS, numexpr and Arrow obey this one. Their own variables would overrule a user who sets only it.
_OPENMP = "OMP_NUM_THREADS"
_OTHER_POOLS = (
    "RAYON_NUM_THREADS",  # Hugging Face's tokenizers.
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",  # joblib and scikit-learn.
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
    "PJRT_NPROC",  # JAX.
)
_OPENBLAS = "GOTO_NUM_THREADS"  # The name that joblib does not hand down to its workers.
_MOST_COMPILERS, _MOST_NUMEXPR = 32, 64  # The limits that torch.compile and numexpr have by default.
_MB_TO_COMPILE = 9 << 10  # What flash-attention's build allows for each of its jobs, unless MAX_JOBS is set.

_VALUE = r"(?:=|[ \t]+)[\"']?(\d{1,6}\b(?!,))?"
_RANKS_ON_A_NODE = re.compile(rf"--(?:nproc(?:[_-]per[_-]node)?|num[_-]gpus|devices){_VALUE}")
_RANKS_IN_ALL = re.compile(rf"--num[_-]processes{_VALUE}")
_RANKS_IN_PYTHON = re.compile(r"\b(?:nprocs|devices|num_processes)[ \t]*=[ \t]*(\d{1,6})\b")
_TASKS_ON_A_NODE = re.compile(rf"(?:--ntasks-per-node|-npernode){_VALUE}")
_OPTIONS = r"(?:[\s\\]++-\S++(?:[ \t]++[^\s\\-]\S*+)?){0,30}?"  # Those before the program.
_TASKS_IN_ALL = re.compile(
    rf"(?:--ntasks|\b(?:SBATCH|srun|mpirun|mpiexec|horovodrun){_OPTIONS}[\s\\]++-np?)[= \t]*(\d{{1,6}})\b"
)
_SHARDS = re.compile(r"\b(?:tensor_parallel_size|tp_size)\b")  # vLLM and SGLang then start a process for each GPU.
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_RUNS_ALONE = re.compile(r"\s*(?:\w+=\S*\s+)*(?:\./|build/|bin/|(?:Rscript|julia|python3? -c)\b)")
_USES_RAY = re.compile(r"\bray start\b|^[ \t]*(?:import|from)[ \t]+ray\b", re.M)
_USES_JOBLIB = re.compile(r"\bn_jobs[ \t]*=[ \t]*(?!1\b|None\b)")
_USES_TORCH = re.compile(r"^[ \t]*(?:import|from)[ \t]+(?:torch|transformers)\b", re.M)

Pools = dict[str, str]  # The variables that size a process's thread pools. An empty one is to be unset.


class Share(NamedTuple):
    """What a worker, a rank or a replica has of its node."""

    cores: int
    gpus: int

    def split(self, parts: int) -> "Share":
        return Share(max(1, self.cores // parts), self.gpus // parts)


def of_worker(job: JobRecord) -> Share:
    """A `local` node claims more cores than its machine has, and only a job that names a number gets those."""
    cores = job["resources"]["cpus"]
    if not job["spec"]["cpus"]:
        cores = min(cores, len(os.sched_getaffinity(0)))
    return Share(cores, job["resources"]["gpus"])


def of_role(job: JobRecord, rank: Rank) -> Share:
    if job["spec"]["roles"][rank["role"]]["cpus"]:
        return Share(rank["cpus"], rank["gpus"])
    return Share(max(1, rank["cpus"] * of_worker(job).cores // job["resources"]["cpus"]), rank["gpus"])


def initial(job: JobRecord) -> dict[str, str]:
    """The variables with which a worker's shell starts, and which `tpi job exec` gets."""
    cores = of_worker(job).cores
    builds = str(max(1, min(cores, job["resources"]["memory_mb"] // _MB_TO_COMPILE)))
    variables = {"MAX_JOBS": builds, "CMAKE_BUILD_PARALLEL_LEVEL": builds}
    variables |= {"CARGO_BUILD_JOBS": str(cores), "PYTHON_CPU_COUNT": str(cores)}
    if cores > _MOST_NUMEXPR:
        variables["NUMEXPR_MAX_THREADS"] = str(cores)
    return variables | {name: value for name, value in initial_pools(job).items() if value}


def initial_pools(job: JobRecord) -> Pools:
    return pools(of_worker(job).split(frameworks.per_node(job)).cores)


def pools(threads: int) -> Pools:
    sizes = dict.fromkeys((_OPENMP, *_OTHER_POOLS), str(threads))
    return sizes | {"TORCHINDUCTOR_COMPILE_THREADS": str(min(threads, _MOST_COMPILERS)), _OPENBLAS: ""}


def for_ray(share: Share) -> Pools:
    """Ray gives each task as many threads as it has reserved cores, unless a number is set."""
    return pools(share.cores) | {_OPENMP: ""}


def for_command(sources: list[Source], share: Share, usual: int, nodes: int, *, user_sets_openmp: bool) -> Pools:
    """The pools of each process that a command starts on a node.

    `usual` is how many processes a launcher starts if no flag says. One that spans `nodes` spreads a total over them.
    """
    shell = "\n".join(source.text for source in sources if not source.is_python)
    python = "\n".join(source.text for source in sources if source.is_python)
    if _USES_RAY.search(shell) or _USES_RAY.search(python):
        return for_ray(share) if share.cores > 1 else pools(1)
    tasks = 1
    if launch_scope.REACHES_ALL_NODES.search(shell):
        tasks = max([1, *_counts(_TASKS_ON_A_NODE, shell, share), *_counts(_TASKS_IN_ALL, shell, share, nodes)])
    if launch_scope.LAUNCHER.search(shell):
        ranks = _counts(_RANKS_ON_A_NODE, shell, share) + _counts(_RANKS_IN_ALL, shell, share, nodes)
        processes = tasks * max(ranks, default=usual)
    elif tasks > 1:
        processes = tasks
    elif launch_scope.starts_processes([each for each in sources if each.is_python]) or _SHARDS.search(python):
        processes = max([usual, *_counts(_RANKS_IN_PYTHON, python, share), *_counts(_RANKS_ON_A_NODE, python, share)])
    elif python or (len(sources) == 1 and _ends_in_one_process(shell)):
        processes = 1
    else:  # A program that cannot be read, such as `axolotl train`, may call a launcher.
        processes = usual
    if processes == 1 and share.cores > 1 and _USES_JOBLIB.search(python) and not _USES_TORCH.search(python):
        # joblib divides the cores among its workers, but hands down the first two as they are if they are set.
        openblas = "" if user_sets_openmp or _OPENMP in shell + python else str(share.cores)
        return pools(share.cores) | {_OPENMP: "", "NUMBA_NUM_THREADS": "", _OPENBLAS: openblas}
    return pools(share.split(processes).cores)


def _ends_in_one_process(command: str) -> bool:
    """Whether its last program is of a kind that calls no launcher. One of the project's is then a compiled one."""
    plain = _QUOTED.sub("", command).replace("\\\n", " ").strip()
    return bool(_RUNS_ALONE.match(re.split(r"&&|[;\n]", plain)[-1]))


def _counts(flag: re.Pattern[str], text: str, share: Share, nodes: int = 1) -> list[int]:
    """The processes on a node, by each use of a flag. A value such as $N is taken for one to a GPU, or to a core."""
    return [max(1, math.ceil(int(n) / nodes)) if n else share.gpus or share.cores for n in flag.findall(text)]


def sets_openmp(names: Iterable[str], commands: Iterable[str]) -> bool:
    """Whether a job with these variables and commands may have a number of its own."""
    return _OPENMP in names or any(_OPENMP in command for command in commands)


def exported_by(command: str) -> list[str]:
    """The pools that a command exports. Their values alone could be mistaken for tpi's."""
    assigned = (name for name in pools(1) if f"{name}=" in command)
    return [name for name in assigned if re.search(rf"\bexport\s(?:[^\n;&|]{{0,500}}\s)?{name}=", command)]
