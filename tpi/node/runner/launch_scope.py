"""How often the launched command runs: once for the job, on each node, or as each process.

A script that starts its own processes and one that expects to be started for each GPU look alike from outside, so
this goes by what their text calls. The job file's `launch_per` overrules it.
"""

import re
from pathlib import Path
from typing import NamedTuple

from tpi.formats.job_record import Settings
from tpi.node.environments import command_sources
from tpi.node.environments.command_sources import Source
from tpi.node.runner import frameworks
from tpi.node.runner.frameworks import JOB, NODE, PROCESS

FRAMEWORKS = ("simple", "pytorch", "tensorflow")  # Each of the others has its own way.

REACHES_ALL_NODES = re.compile(r"(?<![\w.-])(srun|mpirun|mpiexec|horovodrun)(?=[\s\"'])")
LAUNCHER = re.compile(
    r"(?<![\w.-])(torchrun|accelerate[ -]launch|deepspeed(?=\s)|fabric run|tune run"
    r"|torch\.distributed\.(?:run|launch)|accelerate\.commands\.launch)\b"
)
_SETS_A_RANK = re.compile(r"\b((?:LOCAL_)?RANK=)")
_JOINS_NODES = re.compile(r"\$\{?MASTER_ADDR\b|\bWORLD_SIZE=[\"']?\$|--(?:nnodes|num[_-]machines)[= ]+(?!1\b)")
_DIRECTIVE = re.compile(r"^#SBATCH[ \t]+(--[\w-]+|-\w)[= \t]*(\d+)", re.M)
_DIRECTIVES = {
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--ntasks": "SLURM_NTASKS",
    "-n": "SLURM_NTASKS",
    "--cpus-per-task": "SLURM_CPUS_PER_TASK",
    "-c": "SLURM_CPUS_PER_TASK",
    "--gpus-per-node": "SLURM_GPUS_PER_NODE",
}

# In Python:
_SPAWNS = re.compile(
    r"\b(spawn|start_processes|elastic_launch|notebook_launcher)\("
    r"|^[ \t]*(?:import|from)[ \t]+((?:pytorch_)?lightning|ray|torch\.distributed\.(?:run|launch))\b",
    re.M,
)
_RUNS_PROGRAMS = re.compile(r"\b(?:subprocess|os\.system|os\.exec\w+)\b")
_FORKS = re.compile(r"\b(Process(?=\([^)]{0,200}target)|Popen|Pool|ProcessPoolExecutor|os\.fork)\(")
_PICKS_ITS_RANK = re.compile(r"init_process_group\([^)]{0,500}\b(rank)\b|[\"'](RANK)[\"']\][ \t]*=[^=]")
_IS_A_RANK = re.compile(r"\b(init_process_group|init_device_mesh|deepspeed\.init\w+)\(|[\"'](LOCAL_RANK)[\"']")
_MAY_BE_A_RANK = re.compile(
    r"\b(Accelerator|PartialState)\("
    r"|^[ \t]*from[ \t]+(?:transformers|trl)[\w.]*[ \t]+import[ \t]+(?:\([^)]{0,2000}?|.{0,500}?)(\w{0,40}Trainer)\b",
    re.M,
)
_SPANS_GPUS = re.compile(r"\b(device_map)[\"']?[ \t]*[=:][ \t]*[\"'](?:auto|balanced|sequential)")


class Scope(NamedTuple):
    """How often the launched command runs."""

    per: str  # JOB, NODE or PROCESS.
    why: str | None = None  # For the job's timeline.
    directives: dict[str, str] = {}  # The variables through which sbatch would tell srun of `#SBATCH` lines.


def plan_launch(spec: Settings, nodes: int, folder: Path) -> frameworks.LaunchPlan:
    """Decide from the pushed files, in `folder`, which command is launched and whether the nodes share a folder."""
    commands, framework = spec["commands"], spec["framework"]
    index = frameworks.launch_index(commands, spec["launch"])
    if framework not in FRAMEWORKS or not commands:
        return frameworks.LaunchPlan(index, shared=framework not in ("simple", "deployment"), uses_slurm=False)
    sources = [command_sources.read(commands[: number + 1], folder, python=False) for number in range(len(commands))]
    reaching = [number for number, each in enumerate(sources) if _reaches_all_nodes(spec, each)]
    if reaching and spec["launch"] is None:
        index = reaching[0]
    uses_slurm = bool(reaching) or spec.get("launch_per") == JOB
    joined = nodes > 1 and any(_JOINS_NODES.search(source.text) for source in sources[index])
    return frameworks.LaunchPlan(index, shared=framework != "simple" or uses_slurm or joined, uses_slurm=uses_slurm)


def detect(spec: Settings, command: str, folder: Path) -> Scope:
    """Decide how often a command runs. `folder` is where it is about to."""
    sources = command_sources.read([command], folder, python=spec["framework"] == "pytorch")
    if per := spec.get("launch_per"):
        return Scope(per, "the job file says so", _directives(sources))
    if why := _reaches_all_nodes(spec, sources):
        return Scope(JOB, why, _directives(sources))
    if spec["framework"] != "pytorch":
        return Scope(NODE)
    shell, python = _shell(sources), [source for source in sources if source.is_python]
    if why := _find(LAUNCHER, shell) or _find(_SETS_A_RANK, shell) or starts_processes(python):
        return Scope(NODE, why)
    if why := _find(_IS_A_RANK, python):
        return Scope(PROCESS, why)
    if why := _find(_SPANS_GPUS, python):
        return Scope(NODE, why)
    if why := _find(_MAY_BE_A_RANK, python):
        return Scope(PROCESS, why)
    return Scope(NODE, 'nothing shows that it is one rank of several. If it is, set `launch_per = "process"`')


def _reaches_all_nodes(spec: Settings, sources: list[Source]) -> str | None:
    """Why the command starts its own tasks on every node, as a batch script does. An image has no Slurm."""
    if spec["framework"] not in FRAMEWORKS or spec["image"] or spec.get("launch_per") not in (None, JOB):
        return None
    return _find(REACHES_ALL_NODES, _shell(sources))


def _directives(sources: list[Source]) -> dict[str, str]:
    found = (match for source in _shell(sources) for match in _DIRECTIVE.findall(source.text))
    return {_DIRECTIVES[option]: value for option, value in found if option in _DIRECTIVES}


def _shell(sources: list[Source]) -> list[Source]:
    return [source for source in sources if not source.is_python]


def starts_processes(python: list[Source]) -> str | None:
    """Ranks fork too, to load data or save. One that forks other ranks also has to number them."""
    why = _find(_SPAWNS, python) or _find(LAUNCHER, [each for each in python if _RUNS_PROGRAMS.search(each.text)])
    if not why and _find(_PICKS_ITS_RANK, python):
        return _find(_FORKS, python)
    return why


def _find(pattern: re.Pattern[str], sources: list[Source]) -> str | None:
    """The first match, in words."""
    for source in sources:
        if match := pattern.search(source.text):
            return f"{source.name} uses `{next(filter(None, match.groups()))}`"
    return None
