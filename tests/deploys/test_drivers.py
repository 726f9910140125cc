"""The shell that installs GPU drivers, which cannot be had here. It runs on fake programs."""

import os
import subprocess

import pytest

from tests.support.client import write_files
from tpi.deploys import drivers
from tpi.spec import systems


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
    script = drivers.install(vendor, model, None, switches, systems.DEBIAN_12)
    subprocess.run(["sh", "-n", "-c", script], check=True)
    assert wanted in script


def test_debian_13_gets_the_drivers_that_are_built_for_it():
    nvidia = drivers.install("nvidia", "H100", None, True, systems.DEBIAN_13)
    assert "nvidia-driver-pinning-595" in nvidia
    assert "/8793F200.pub" in nvidia
    amd = drivers.install("amd", "MI300X", None, False, systems.DEBIAN_13)
    assert "/amdgpu/30.20.1/ubuntu" in amd
    assert " noble main" in amd


@pytest.mark.parametrize(("model", "version"), [("V100", None), ("H100", "580"), ("H100", "570.86.15")])
def test_a_driver_that_debian_13_lacks_is_refused_before_apt_is_touched(model, version):
    script = drivers.install("nvidia", model, version, False, systems.DEBIAN_13)
    assert "apt" not in script
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert done.returncode
    assert "NVIDIA has no driver before 590 for Debian 13" in done.stderr
