"""The shell that configures GPUs and InfiniBand, which cannot be had here. It runs on fake files and programs."""

import os
import subprocess

import pytest

from tests.support.client import write_files
from tpi.deploys import drivers, fabric_scripts, slurm_conf
from tpi.formats.descriptor import Descriptor, Node


def ports(**devices):
    return {
        f"sys/class/infiniband/{name}/ports/1/{key}": f"{value}\n"
        for name, values in devices.items()
        for key, value in zip(("link_layer", "state"), values, strict=True)
    }


UP, DOWN = "4: ACTIVE", "1: DOWN"
MIXED = ports(
    mlx5_0=("InfiniBand", UP), mlx5_1=("InfiniBand", DOWN), mlx5_2=("Ethernet", UP), mlx5_3=("InfiniBand", UP)
)


@pytest.mark.parametrize(
    ("files", "own", "expected"),
    [
        (MIXED, {}, {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_3:1", "UCX_NET_DEVICES": "mlx5_0:1,mlx5_3:1"}),
        (MIXED, {"NCCL_IB_HCA": "^mlx5_0"}, {"NCCL_IB_HCA": "^mlx5_0", "UCX_NET_DEVICES": "mlx5_0:1,mlx5_3:1"}),
        (
            ports(mlx5_0=("Ethernet", UP), rxe0=("Ethernet", UP)),
            {},
            {"NCCL_IB_HCA": "=mlx5_0:1", "UCX_NET_DEVICES": "mlx5_0:1"},
        ),
        (ports(rxe0=("Ethernet", UP)), {}, {"NCCL_IB_DISABLE": "1", "UCX_NET_DEVICES": "rxe0:1"}),
        ({}, {}, {"NCCL_IB_DISABLE": "1"}),
    ],
)
def test_jobs_are_told_of_the_best_ports_that_are_up(tmp_path, files, own, expected):
    script = 'offer() { echo "$1 $2"; }\n' + fabric_scripts.variables(own, "eth1", str(write_files(tmp_path, files)))
    lines = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    assert sorted(map(str.split, lines)) == sorted(map(list, (expected | {"NCCL_SOCKET_IFNAME": "=eth1"}).items()))


@pytest.mark.parametrize(
    ("loaded", "asked", "kept"),
    [
        ("580.65.06", None, True),
        ("580.65.06", "580", True),
        ("580.65.06", "58", False),
        ("570.1", "580", False),
        ("", None, False),
    ],
)
def test_an_installed_driver_is_used_unless_another_is_asked_for(tmp_path, loaded, asked, kept):
    write_files(tmp_path, {"nvidia-smi": f"#!/bin/sh\necho {loaded or 'NVIDIA-SMI has failed'}\n"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}"}
    assert (subprocess.run(["sh", "-c", drivers.works("nvidia", asked)], env=variables).returncode == 0) == kept


@pytest.mark.parametrize(
    ("vendor", "model", "switches", "wanted"),
    [
        ("nvidia", "H100", True, "nvidia-open nvidia-fabricmanager\n"),
        ("nvidia", "B200", True, "nvidia-open nvidia-fabricmanager nvlsm libnvsdm\n"),
        ("nvidia", "V100", False, "cuda-drivers\n"),
        ("amd", "MI300X", False, "amdgpu-dkms\n"),
    ],
)
def test_each_gpu_gets_its_packages(vendor, model, switches, wanted):
    script = drivers.install(vendor, model, None, switches)
    subprocess.run(["sh", "-n", "-c", script], check=True)
    assert wanted in script


def test_slurm_is_told_of_real_gpus():
    node = Node("a-0", "a", 22, "", gpus=8, gpu_model="MI300X", hardware={"gpu_vendor": "amd"})
    line = "NodeName=a-0 Name=gpu Type=mi300x File=/dev/tpi-gpu[0-7] Flags=amd_gpu_env\n"
    assert slurm_conf.gres_conf(Descriptor("a", "", "ssh", [node])).endswith(line)


def test_a_stacks_scheduler_options_go_before_tpis():
    cluster = Descriptor("a", "u", "local", [Node("a-0", "a", 22, "", cpus=1, memory_mb=1)])
    lines = slurm_conf.slurm_conf(cluster, {"schedulerParameters": ["bf_continue"], "KillWait": ["9"]}).lower().split()
    (options,) = (line for line in lines if line.startswith("schedulerparameters="))
    assert options.startswith("schedulerparameters=bf_continue,batch_sched_delay=0,")
    assert [line for line in lines if line.startswith("killwait")] == ["killwait=9"]
