"""How often the launched command runs: once for the job, on each node, or as each process.

A script that starts its own processes and one that expects to be started for each GPU look alike from outside, so
this goes by what their text calls. The job file's `launch_per` overrules it.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from tpi.node.runner import command_sources, frameworks
from tpi.node.runner.command_sources import Source
from tpi.node.runner.frameworks import JOB, NODE, PROCESS

FRAMEWORKS = ("simple", "pytorch", "tensorflow")  # Each of the others has its own way.

_REACHES_ALL_NODES = re.compile(r"(?<![\w.-])(srun|mpirun|mpiexec|horovodrun)(?=[\s\"'])")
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
    per: str
    why: str | None = None
    directives: dict[str, str] = {}  # The variables through which sbatch would tell srun of `#SBATCH` lines.


def course(spec: dict[str, Any], nodes: int, folder: Path) -> frameworks.Course:
    """From the pushed files, in `folder`."""
    commands, framework = spec["commands"], spec["framework"]
    index = frameworks.launched(commands, spec["launch"])
    if framework not in FRAMEWORKS or not commands:
        return frameworks.Course(index, shared=framework not in ("simple", "deployment"), uses_slurm=False)
    read = [command_sources.read(commands[: number + 1], folder, python=False) for number in range(len(commands))]
    reaching = [number for number, each in enumerate(read) if _reaches_all_nodes(spec, each)]
    if reaching and spec["launch"] is None:
        index = reaching[0]
    uses_slurm = bool(reaching) or spec.get("launch_per") == JOB
    joined = nodes > 1 and any(_JOINS_NODES.search(source.text) for source in read[index])
    return frameworks.Course(index, shared=framework != "simple" or uses_slurm or joined, uses_slurm=uses_slurm)


def of_launch(spec: dict[str, Any], command: str, folder: Path) -> Scope:
    """`folder` is where the command is about to run."""
    read = command_sources.read([command], folder, python=spec["framework"] == "pytorch")
    if spec.get("launch_per"):
        return Scope(spec["launch_per"], "the job file says so", _directives(read))
    if why := _reaches_all_nodes(spec, read):
        return Scope(JOB, why, _directives(read))
    if spec["framework"] != "pytorch":
        return Scope(NODE)
    shell, python = _shell(read), [source for source in read if source.is_python]
    if why := _find(LAUNCHER, shell) or _find(_SETS_A_RANK, shell) or _starts_processes(python):
        return Scope(NODE, why)
    if why := _find(_IS_A_RANK, python):
        return Scope(PROCESS, why)
    if why := _find(_SPANS_GPUS, python):
        return Scope(NODE, why)
    if why := _find(_MAY_BE_A_RANK, python):
        return Scope(PROCESS, why)
    return Scope(NODE, 'nothing shows that it is one rank of several. If it is, set `launch_per = "process"`')


def _reaches_all_nodes(spec: dict[str, Any], read: list[Source]) -> str | None:
    """Why the command starts its own tasks on every node, as a batch script does. An image has no Slurm."""
    may = spec["framework"] in FRAMEWORKS and not spec["image"] and spec.get("launch_per") in (None, JOB)
    return _find(_REACHES_ALL_NODES, _shell(read)) if may else None


def _directives(read: list[Source]) -> dict[str, str]:
    found = (match for source in _shell(read) for match in _DIRECTIVE.findall(source.text))
    return {_DIRECTIVES[option]: value for option, value in found if option in _DIRECTIVES}


def _shell(read: list[Source]) -> list[Source]:
    return [source for source in read if not source.is_python]


def _starts_processes(python: list[Source]) -> str | None:
    """Ranks fork too, to load data or save. One that forks other ranks also has to number them."""
    why = _find(_SPAWNS, python) or _find(LAUNCHER, [each for each in python if _RUNS_PROGRAMS.search(each.text)])
    return why or (_find(_FORKS, python) if _find(_PICKS_ITS_RANK, python) else None)


def _find(pattern: re.Pattern[str], read: list[Source]) -> str | None:
    for source in read:
        if match := pattern.search(source.text):
            return f"{source.name} uses `{next(filter(None, match.groups()))}`"
    return None
