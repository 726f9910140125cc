"""The shell that chooses InfiniBand ports, which cannot be had here. It runs on fake files."""

import subprocess

import pytest

from tests.support.client import write_files
from tpi.deploys import fabric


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
    script = 'offer() { echo "$1 $2"; }\n' + fabric.variables(own, "eth1")
    script = script.replace("/sys/", f"{write_files(tmp_path, files)}/sys/")
    lines = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    assert sorted(map(str.split, lines)) == sorted(map(list, (expected | {"NCCL_SOCKET_IFNAME": "=eth1"}).items()))
