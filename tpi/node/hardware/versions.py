"""The versions of a node's software, which each attempt records. Reading them starts no process."""

import os
import re

from tpi import __version__
from tpi.files import read_or_empty


def of_node() -> dict[str, str]:
    system = re.search(r'^PRETTY_NAME="?([^"\n]+)', read_or_empty("/etc/os-release"), re.M)
    driver = read_or_empty("/sys/module/nvidia/version") or read_or_empty("/sys/module/amdgpu/version")
    found = {"system": system[1] if system else "", "kernel": os.uname().release, "driver": driver.strip()}
    return {name: version for name, version in found.items() if version} | {"tpi": __version__}
