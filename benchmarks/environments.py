"""From a push to a script's first line, with the dependencies of examples/distilgpt2, beside pip and uv by hand."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import TPI, Result, in_turns, run, tpi, workspace
from benchmarks.jobs import MARK, ssh_and_rsync, until_first_line

REPEATS = 7
EXAMPLE = Path(__file__).parents[1] / "examples/distilgpt2"
FIRST_LINE = f"python -c 'print(\"{MARK}\")'"
AFTER_IMPORTS = f"python -c 'import torch; from transformers import Trainer; print(\"{MARK}\")'"
INSTALLS = {"pip": "pip install -q -r requirements.txt", "uv": "uv pip install -q -r requirements.txt"}
_NEW = {"pip": "python3 -m venv", "uv": "uv venv -q"}
_SETTLED = "sleep 2; while pgrep -f ' upkee[p]' >/dev/null; do sleep 0.5; done; sync"


def _on_worker(script: str) -> list[str]:
    return [TPI, "ssh", "bench-0", "--", f"cd /var/tmp; export UV_CACHE_DIR=$PWD/by-hand-cache; {script}"]


def _push(project: Path, *commands: str) -> list[str]:
    lines = "".join(f"'''{command} ''',\n" for command in commands)
    (project / "job.toml").write_text(f"gpus = 1\ncommands = [\n{lines}]\n")
    return [TPI, "job", "push", str(project / "job.toml"), "--listen"]


def _pushed(project: Path, *commands: str) -> float:
    run(*_on_worker(_SETTLED))
    return until_first_line(_push(project, *commands))


def _by_hand(script: str) -> float:
    """From the login node's side of the open connection, so with none of tpi's own start."""
    run(*_on_worker(_SETTLED))
    ssh = ssh_and_rsync()[0]
    return until_first_line([*ssh[:-1], "bench-0", _on_worker(script)[-1]])


def _until_completed(project: Path, *commands: str) -> float:
    """From the last line to the end of the command that follows the job."""
    with subprocess.Popen(_push(project, *commands), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        next(line for line in process.stdout if MARK.encode() in line)
        started = time.perf_counter()
        process.communicate()
    return time.perf_counter() - started


def _with(installer: str, project: Path) -> Iterator[Result]:
    install, ready = INSTALLS[installer], ". by-hand/bin/activate; "
    new = f"{_NEW[installer]} by-hand; {ready}{install} && "
    run(*_on_worker("rm -rf by-hand* ~/.cache/pip"))
    theirs = _by_hand(new + FIRST_LINE)
    run(*_on_worker("rm -rf ~/.cache/pip"))
    ours = _pushed(project, install, FIRST_LINE)
    yield Result(f"First push with {installer}, nothing downloaded", "s", None, [ours], "by hand", [theirs])

    for measure, script in (("first line", FIRST_LINE), ("having imported Trainer", AFTER_IMPORTS)):
        repeats = REPEATS if script == FIRST_LINE else 3
        _by_hand(ready + script)  # uv compiles nothing, and leaves that to this first run.
        pushes, runs = in_turns(repeats, partial(_pushed, project, install, script), partial(_by_hand, ready + script))
        target = round(statistics.median(runs) + 2, 2)
        yield Result(f"Second push with {installer}, to {measure}", "s", target, pushes, "in a ready environment", runs)

    ends = in_turns(
        3, partial(_until_completed, project, install, FIRST_LINE), partial(_until_completed, project, FIRST_LINE)
    )
    yield Result(f"From the last line to Completed, with {installer}", "s", None, ends[0], "with no packages", ends[1])
    run(*_on_worker(f"{_SETTLED}; rm -rf by-hand* tpi-envs-*/saved"))


def distilgpt2() -> Iterator[Result]:
    with workspace() as folder:
        tpi("cluster", "create", "2xH100", "--name", "bench")
        (project := folder / "project").mkdir()
        shutil.copy(EXAMPLE / "requirements.txt", project)
        run(*_on_worker("uv --version && cat > requirements.txt"), stdin=(project / "requirements.txt").read_text())
        for installer in INSTALLS:
            yield from _with(installer, project)
