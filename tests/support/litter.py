"""That a job's /tmp and /dev/shm end with it, and with nothing else, on whatever system a test bed has."""

from tests.support.client import until

LITTER = "mkdir /tmp/litter /dev/shm/litter"  # A job's command. It fails if it meets another job's.

_LOGIND = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"
_FIND = "sudo find /tmp /var/tmp /dev/shm /var/lib/tpi-scratch/ -name litter 2>/dev/null"


def assert_gone(tpi, node):
    """Also that logind tracks logins there, as on a real server, and removes nothing at the last logout."""
    assert tpi.ssh(node, f"echo ${{XDG_SESSION_ID:+tracked}} $({_LOGIND} RemoveIPC)") == "tracked b false"
    until(lambda: not tpi.ssh(node, f"{_FIND}; true"))
