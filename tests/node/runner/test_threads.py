"""The threads that a job's processes get, as its real bash tells them."""

import contextlib
import os
import subprocess

import pytest

from tests.support.client import write_files
from tests.support.processes import run
from tests.support.records import job_record
from tpi.node.runner import frameworks, habits, script, threads
from tpi.node.runner.launch_steps import LaunchSteps

SHOW = 'echo "${OMP_NUM_THREADS-unset}"'
FILES = {
    "plain.py": "import numpy",
    "spawns.py": "import torch.multiprocessing as mp\nmp.spawn(work, nprocs=8)",
    "lit.py": "import lightning",
    "serve.py": "LLM(model, tensor_parallel_size=n)",
    "search.py": "GridSearchCV(model, grid, n_jobs=-1)",
    "limited.py": "os.environ['OMP_NUM_THREADS'] = '1'\nGridSearchCV(model, grid, n_jobs=-1)",
    "tasks.py": "import ray\nray.init()",
    "wrapper.sh": "torchrun \\\n  --nproc-per-node 4 plain.py",
    "job.sbatch": "#SBATCH --ntasks-per-node=8\nsrun python lit.py",
}


def job_of(commands, resources=(), **settings):
    job = job_record(commands=commands, **{"cpus": 48} | settings)
    job["resources"] |= {"cpus": 48, "gpus": 2} | dict(resources)
    return job


@pytest.fixture
def shell(tmp_path):
    """Runs a job's steps with no worker, each launcher and `python` being a program that shows OMP_NUM_THREADS."""
    work = write_files(tmp_path / "work", FILES)
    (programs := tmp_path / "bin").mkdir()
    for name in ("python", "torchrun", "accelerate", "deepspeed", "srun", "mpirun", "axolotl"):
        (programs / name).write_text(f"#!/bin/sh\n{SHOW}\n")
        (programs / name).chmod(0o755)
    (programs / "ray").write_text(f"#!/bin/sh\n{SHOW} >> {tmp_path}/ray\n")
    (programs / "ray").chmod(0o755)

    def lines(job, per=frameworks.NODE, nodes=1):
        plan = frameworks.LaunchPlan(len(job["spec"]["commands"]) - 1, shared=True, uses_slurm=False)
        launch = LaunchSteps(job, frameworks.Place(0, ["a", "b"][:nodes], 1), plan, tmp_path, [0, 1])
        (tmp_path / script.ORDERS).write_text(f"{script.GO}\n")
        with contextlib.ExitStack() as cleanup:
            launch.write_script(work, cleanup)
            if frameworks.PREPARED in launch.steps:
                launch.begin_launch(per, {}, [1] * nodes)
        text = launch.script.read_text()
        if frameworks.PROCESSES in launch.steps:
            members = launch.processes((job["spec"]["commands"] or [""])[-1], {}, [0] * 8)
            text += "".join(f"({member.setup}\n{member.command})\n" for member in members)
        variables = {"PATH": f"{programs}:{os.defpath}"} | threads.initial(job) | job["spec"]["env"]
        done = subprocess.run(["bash", "-c", text], env=variables, capture_output=True, text=True, check=True)
        lines.errors = done.stderr
        return done.stdout.splitlines()

    return lines


@pytest.mark.parametrize(
    ("command", "gpus", "expected"),
    [
        ("python plain.py", 2, "48"),
        ("python plain.py -n 6 --num_gpus 4", 2, "48"),
        ("axolotl train x.yml", 2, "24"),
        ("axolotl train x.yml", 0, "48"),
        ("cd . && python -c 'import numpy; work()'", 8, "48"),
        (f"./solver 2>/dev/null || {SHOW}", 8, "48"),
        ("python -c pass >/dev/null && axolotl train ./x.yml", 8, "6"),
        ("torchrun plain.py", 2, "24"),
        ("torchrun --nproc_per_node=1 plain.py", 2, "48"),
        ("torchrun --nproc_per_node=6 plain.py", 0, "8"),
        ("torchrun --nproc_per_node=100 plain.py", 0, "1"),
        ('torchrun --nproc_per_node="$N" plain.py', 4, "12"),
        ("torchrun --nproc_per_node=$N plain.py", 0, "1"),
        ("python -m torch.distributed.run --nproc-per-node 3 plain.py", 0, "16"),
        ("bash wrapper.sh", 0, "12"),
        ("accelerate launch --num_processes 4 plain.py", 0, "12"),
        ("deepspeed --num_gpus=2 plain.py", 8, "24"),
        ("deepspeed plain.py", 8, "6"),
        ("python spawns.py", 0, "6"),
        ("python lit.py", 4, "12"),
        ("python serve.py", 4, "12"),
        ("mpirun --bind-to none -np 12 ./solver", 0, "4"),
        ("srun --cpu-bind=none \\\n -n4 python plain.py", 0, "12"),
        ("srun python plain.py -n 1000", 0, "48"),
        ("bash job.sbatch", 8, "6"),
        ("python search.py", 0, "unset"),
        ("python tasks.py", 0, "unset"),
    ],
)
def test_a_commands_processes_share_the_cores(shell, command, gpus, expected):
    assert shell(job_of([command], {"gpus": gpus})) == [expected]


def test_each_command_has_its_own_number(shell):
    commands = ["set -eux", "python plain.py", "python search.py", "torchrun plain.py", "python plain.py"]
    assert shell(job_of(commands)) == ["48", "unset", "24", "48"]
    assert "offer" not in shell.errors


def test_a_total_is_spread_over_the_nodes(shell):
    assert shell(job_of(["mpirun -n 8 ./solver"]), frameworks.JOB, nodes=2) == ["12"]


@pytest.mark.parametrize("threads_set", ["3", "24", "48"])  # The last two are also tpi's own numbers.
def test_the_jobs_own_number_stays(shell, threads_set):
    commands = ["python plain.py", "torchrun plain.py", "python search.py", "printenv GOTO_NUM_THREADS || echo none"]
    expected = [threads_set] * 3 + ["none"]
    assert shell(job_of(commands, env={"OMP_NUM_THREADS": threads_set})) == expected
    assert shell(job_of([f"export A=1 OMP_NUM_THREADS={threads_set}", *commands])) == expected


def test_a_number_for_one_command_is_for_that_alone_and_an_unset_one_stays_so(shell):
    commands = ["OMP_NUM_THREADS=5 python plain.py", "torchrun plain.py", "unset OMP_NUM_THREADS", "python plain.py"]
    assert shell(job_of(commands)) == ["5", "24", "unset"]


@pytest.mark.parametrize(("file", "openblas"), [("search.py", "48"), ("limited.py", ""), ("plain.py", "")])
def test_nothing_overrules_a_script_that_sets_only_openmp(shell, file, openblas):
    command = f'python {file} >/dev/null; printf "%s\\n" "$MKL_NUM_THREADS$OPENBLAS_NUM_THREADS$GOTO_NUM_THREADS"'
    assert shell(job_of([command])) == [openblas]


def test_ranks_and_replicas_get_their_share(shell):
    assert shell(job_of([SHOW], framework="mpi", processes=3)) == ["16"] * 3
    assert shell(job_of([SHOW], framework="pytorch"), frameworks.PROCESS) == ["24"] * 2
    assert shell(job_of(["python plain.py"], {"gpus": 4}, framework="deployment", replicas=2)) == ["24"] * 2
    assert shell(job_of(["python serve.py"], {"gpus": 4}, framework="deployment", replicas=2)) == ["12"] * 2


@pytest.mark.parametrize(("env", "expected"), [({}, ["1", "7"]), ({"OMP_NUM_THREADS": "2"}, ["2", "2"])])
def test_a_role_gets_its_cores(shell, env, expected):
    cores = {"master": 1, "rest": 7}
    job = job_of([], framework="mpi", env=env, roles={role: {"command": SHOW, "cpus": n} for role, n in cores.items()})
    ranks = [{"rank": n, "role": role, "cpus": cores[role], "gpus": 0, "memory_mb": 1} for n, role in enumerate(cores)]
    job["plan"]["ranks"] = [ranks]
    assert shell(job) == expected


def test_ray_sizes_its_own_tasks_and_the_driver_has_all_cores(shell, tmp_path):
    assert shell(job_of(["python tasks.py"], framework="ray")) == ["48"]
    assert (tmp_path / "ray").read_text() == "unset\n"


def test_a_rank_is_told_its_cores_as_srun_would():
    ranks = frameworks.processes(job_of([], framework="pytorch"), frameworks.Place(0, ["a"], 1), "", {})
    assert [rank.variables["SLURM_CPUS_PER_TASK"] for rank in ranks] == ["24", "24"]


def test_a_node_that_claims_more_cores_than_it_has_gives_the_real_ones():
    assert threads.of_worker(job_of([], {"cpus": 9999}, cpus=None)).cores == len(os.sched_getaffinity(0))


def test_builds_fit_in_the_memory_and_numexpr_takes_a_large_number():
    variables = threads.initial(job_of([], {"cpus": 96, "gpus": 1, "memory_mb": 36 << 10}))
    names = ("MAX_JOBS", "PYTHON_CPU_COUNT", "NUMEXPR_MAX_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")
    assert [variables[name] for name in names] == ["4", "96", "96", "32"]


def test_nproc_counts_the_jobs_cores_whatever_the_threads(tmp_path):
    variables = {"PATH": f"{habits.programs(tmp_path / 'bin', 48)}:{os.defpath}", "OMP_NUM_THREADS": "6"}
    assert run("sh", "-c", "nproc; nproc --ignore=2", env=variables).out.split() == ["48", "46"]
