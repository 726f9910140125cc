"""The library's public face."""

import subprocess
import sys


def test_job_commands_load_no_provisioning_code():
    code = "import sys, tpi.api, tpi.jobs.listen, tpi.jobs.pull, tpi.jobs.history; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = ("pulumi", "pyinfra", "boto", "tpi.lifecycle", "tpi.components", "tpi.deploys")
    assert [name for name in loaded if name.startswith(heavy)] == []
