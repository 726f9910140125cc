import os
import signal
import subprocess

from tpi.node.confinement import ssh_sessions
from tpi.node.plain import steps


def test_the_holder_of_ssh_sessions_outlives_other_signals_and_is_not_paused_as_a_shell(tmp_path, monkeypatch):
    harmless = ssh_sessions._HOLD.replace("/sys/fs/cgroup", str(tmp_path))  # It passes SIGTERM on to all in its cgroup.
    monkeypatch.setattr(ssh_sessions, "_HOLD", harmless)
    with subprocess.Popen(ssh_sessions._holder_command("1"), stdout=subprocess.PIPE, start_new_session=True) as holder:
        try:
            holder.stdout.readline()
            for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, signal.SIGXCPU):
                holder.send_signal(number)
            assert steps.Steps([]).hold_shells([holder.pid]) == ([], [holder.pid])
        finally:
            os.killpg(holder.pid, signal.SIGKILL)
    assert holder.returncode == -signal.SIGKILL
