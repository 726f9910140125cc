"""How often the launched command runs, by what its text calls."""

import pytest

from tests.support.client import write_files
from tpi.node.runner import launch_scope
from tpi.spec.job import JobSpec

INIT = "import torch.distributed as dist\ndist.init_process_group('gloo')\n"
SPAWN = f"import torch.multiprocessing as mp\ndef work(rank):\n    pass\n{INIT}mp.spawn(work, nprocs=2)\n"
FORK = "from multiprocessing import Process\nProcess(target=work, args=(0,))\n"
TRAINER = "from transformers import (\n    AutoModel,\n    Seq2SeqTrainer,\n)\n"


def spec(*commands, **keys):
    return JobSpec.model_validate({"commands": list(commands), "framework": "pytorch", "nodes": 2} | keys).model_dump()


@pytest.mark.parametrize(
    ("command", "files", "per"),
    [
        ("python train.py", {"train.py": INIT}, "process"),
        ("python train.py", {"train.py": TRAINER}, "process"),
        ("python train.py", {"train.py": "from accelerate import Accelerator\nAccelerator()"}, "process"),
        ("./train", {"train": f"#!/usr/bin/env python\n{INIT}"}, "process"),
        ("python -m lab.train", {"src/lab/train.py": "from . import setup", "src/lab/setup.py": INIT}, "process"),
        ("python tools/train.py", {"tools/train.py": "import os, utils", "tools/utils.py": INIT}, "process"),
        ("cd tools && python train.py", {"tools/train.py": INIT, "train.py": SPAWN}, "process"),
        ("bash run.sh", {"run.sh": 'python "$(dirname $0)/train.py"', "train.py": INIT}, "process"),
        # What a script only mentions does not count.
        ("python train.py", {"train.py": f'"""Usage: torchrun train.py"""\n# mp.spawn(main)\n{INIT}'}, "process"),
        ("bash run.sh", {"run.sh": "# torchrun x\necho no srun here\npython t.py", "t.py": INIT}, "process"),
        ("python train.py", {"train.py": INIT, "unused.py": SPAWN}, "process"),
        ("python train.py", {"train.py": INIT + FORK}, "process"),
        ("python train.py", {"train.py": "device_map = 'auto'\nos.environ.get('LOCAL_RANK')"}, "process"),
        # These start their own.
        ("torchrun train.py", {"train.py": INIT}, "node"),
        ("python -m torch.distributed.run train.py", {"train.py": INIT}, "node"),
        ("accelerate launch train.py", {"train.py": INIT}, "node"),
        ("deepspeed train.py", {"train.py": INIT}, "node"),
        ("bash run.sh", {"run.sh": "exec ./inner.sh", "inner.sh": "torchrun t.py", "t.py": INIT}, "node"),
        ("make train", {"Makefile": "train:\n\ttorchrun t.py", "t.py": INIT}, "node"),
        ("bash run.sh", {"run.sh": "for i in 0 1; do LOCAL_RANK=$i python t.py & done", "t.py": INIT}, "node"),
        ("python train.py", {"train.py": SPAWN}, "node"),
        ("python train.py", {"train.py": f"{FORK}init_process_group('gloo', rank=rank)"}, "node"),
        ("python train.py", {"train.py": f"import subprocess\nsubprocess.run(['torchrun', __file__])\n{INIT}"}, "node"),
        ("python train.py", {"train.py": f"import lightning as L\n{INIT}"}, "node"),
        ("python train.py", {"train.py": f"{TRAINER}load(device_map='auto')"}, "node"),
        ("python train.py", {"train.py": "print('hello')"}, "node"),
        ("python train.py", {"train.py": f"\ufeffimport lightning\r\n{INIT}"}, "node"),
        ("python missing.py", {}, "node"),
        # These reach the other nodes themselves.
        ("srun python train.py", {"train.py": INIT}, "job"),
        ("bash job.sbatch", {"job.sbatch": "timeout 30 srun torchrun train.py"}, "job"),
        ("mpirun -np 4 python train.py", {"train.py": INIT}, "job"),
    ],
)
def test_a_command_runs_as_often_as_its_scripts_expect(tmp_path, command, files, per):
    assert launch_scope.detect(spec(command), command, write_files(tmp_path, files)).per == per


def test_the_reason_names_the_file_and_the_job_file_overrules_it(tmp_path):
    write_files(tmp_path, {"train.py": "import lab.setup", "lab/setup.py": INIT})
    command = "python train.py"
    assert launch_scope.detect(spec(command), command, tmp_path).why == "lab/setup.py uses `init_process_group`"
    assert launch_scope.detect(spec(command, launch_per="Node"), command, tmp_path).per == "node"
    assert launch_scope.detect(spec(command, framework="simple"), command, tmp_path).per == "node"


def test_a_batch_script_keeps_the_tasks_of_its_directives(tmp_path):
    write_files(tmp_path, {"run.sh": "#SBATCH --ntasks-per-node=4\n#SBATCH -c 2\n#SBATCH --time=10\nsrun hostname"})
    found = launch_scope.detect(spec("bash run.sh"), "bash run.sh", tmp_path)
    assert found.directives == {"SLURM_NTASKS_PER_NODE": "4", "SLURM_CPUS_PER_TASK": "2"}


@pytest.mark.parametrize(
    ("commands", "framework", "launch", "shared"),
    [
        (["pip install x", "python train.py"], "pytorch", 1, True),
        (["pip install x", "python train.py"], "simple", 1, False),
        (["python serve.py"], "deployment", 0, False),
        (["pip install x", "bash run.sh", "python export.py"], "simple", 1, True),
        (["torchrun --nnodes=$TPI_NUM_NODES --master_addr=$MASTER_ADDR train.py"], "simple", 0, True),
    ],
)
def test_ranks_that_cooperate_share_a_folder(tmp_path, commands, framework, launch, shared):
    plan = launch_scope.plan_launch(
        spec(*commands, framework=framework), 2, write_files(tmp_path, {"run.sh": "srun hostname"})
    )
    assert (plan.command, plan.shared) == (launch, shared)
