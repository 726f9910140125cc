"""How the container engine is run. A shell stands in for it."""

import subprocess
import sys

from tests.support.client import until

CALL = "import sys; from tpi.components.local.containers import Engine; Engine('sh').call('-c', sys.argv[1])"


def test_a_command_that_prints_runs_to_its_end_when_tpi_is_killed(tmp_path):
    script = "kill -9 $PPID; until [ -e gone ]; do sleep 0.05; done; echo out && echo warning >&2 && touch ended"
    assert subprocess.run([sys.executable, "-c", CALL, script], cwd=tmp_path).returncode == -9
    (tmp_path / "gone").touch()
    until((tmp_path / "ended").exists, within=10)
