"""The shell that installs GPU drivers, which cannot be had here. It runs on fake programs."""

import os
import subprocess

import pytest

from tests.support.client import write_files
from tpi.deploys import drivers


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
