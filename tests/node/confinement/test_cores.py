from pathlib import Path

import pytest

from tests.support.client import write_files
from tpi.node.confinement import logins
from tpi.node.confinement.cores import Machine

NULL, ZERO = Path("/dev/null"), Path("/dev/zero")  # Devices 1:3 and 1:5, which stand in for GPUs.
LAYOUT = {"sockets": 2, "cores": 2, "threads": 2}
# As on many servers, sockets take turns, and a core's second thread comes after all the first ones.
INTERLEAVED = [(7 - cpu % 2, f"{cpu % 4},{cpu % 4 + 4}") for cpu in range(8)]


def machine(root, cpus=INTERLEAVED, **more):
    files = {"sys/devices/system/cpu/online": f"0-{len(cpus) - 1}\n"}
    for cpu, (package, siblings) in enumerate(cpus):
        folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
        files |= {f"{folder}/physical_package_id": f"{package}\n", f"{folder}/thread_siblings_list": f"{siblings}\n"}
    return Machine(write_files(root, files | more))


def test_the_layout_is_read_from_the_kernel(tmp_path):
    assert machine(tmp_path).layout(8) == LAYOUT


@pytest.mark.parametrize(
    ("cpus", "claimed"),
    [
        (INTERLEAVED, 192),
        ([(0, "0-1"), (0, "0-1"), (0, "2"), (0, "3")], 4),
        ([(0, "0"), (0, "1"), (0, "2"), (1, "3")], 4),
    ],
    ids=["another machine", "two kinds of core", "unequal sockets"],
)
def test_a_machine_that_slurm_could_not_be_told_of_has_none(tmp_path, cpus, claimed):
    assert machine(tmp_path, cpus).layout(claimed) is None


@pytest.mark.parametrize(("near", "cores"), [("0,2,4,6", "0-1"), ("3,7", "2-3"), ("0-7", None), ("", None)])
def test_a_gpu_is_near_a_whole_socket_or_none(tmp_path, near, cores):
    files = {
        "sys/dev/char/1:3/device/local_cpulist": f"{near}\n",
        "proc/driver/nvidia/gpus/0000:1a:00.0/information": "Device Minor: \t 55\n",
        "proc/driver/nvidia/gpus/0000:9a:00.0/information": "Model: \t H100\nDevice Minor: \t 5\n",
        "sys/bus/pci/devices/0000:1a:00.0/local_cpulist": "1\n",
        "sys/bus/pci/devices/0000:9a:00.0/local_cpulist": f"{near}\n",
    }
    amd, nvidia = (machine(tmp_path, **files).cores_near(gpu, LAYOUT) for gpu in (NULL, ZERO))
    assert amd == nvidia == cores


def test_logins_keep_every_device_but_the_gpus(tmp_path):
    write_files(tmp_path, {"proc/devices": "Character devices:\n  1 mem\n231 infiniband\n\nBlock devices:\n  8 sd\n"})
    (tmp_path / "dev").mkdir()
    for name, device in {"gpu": ZERO, "its-other-name": ZERO, "control": NULL}.items():
        (tmp_path / "dev" / name).symlink_to(device)
    assert logins.all_devices_but([tmp_path / "dev/gpu"], tmp_path) == [
        "block-*",
        "char-231",
        f"{tmp_path}/dev/control",
    ]
