"""Reaching machines that a team already has, before and after they are a cluster's nodes."""

import itertools
import shlex
import subprocess
from pathlib import Path

from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor, Node
from tpi.remote import keys, ssh, waiting

# The script's arguments are the two ends of the connection, which sudo would otherwise hide.
_AS_ROOT = """sh -c 'set -- sh -s $SSH_CONNECTION; [ "$(id -u)" = 0 ] && exec "$@"; exec sudo -n "$@"'"""
_KEY_TYPES = ("ssh-ed25519", "ecdsa-", "ssh-rsa")


def _by_preference(lines: str) -> list[str]:
    """The keys in lines of a known_hosts file."""
    found = [" ".join(line.split()[1:3]) for line in lines.splitlines() if line and line[0] not in "#@"]
    return [key for kind in _KEY_TYPES for key in found if key.startswith(kind)]


def known_keys(host: str, port: int) -> list[str]:
    """What this person's own known_hosts, or the system's, has for a host."""
    name, lines = host if port == 22 else f"[{host}]:{port}", ""
    for file in filter(Path.is_file, (Path.home() / ".ssh/known_hosts", Path("/etc/ssh/ssh_known_hosts"))):
        lines += subprocess.run(["ssh-keygen", "-F", name, "-f", file], capture_output=True, text=True).stdout
    return _by_preference(lines)


def offered_keys(host: str, port: int, through: ssh.Route | None = None) -> list[str]:
    """What answers at an address says that its keys are. Nothing vouches for them."""
    command = ["ssh-keyscan", "-T", "15", "-p", str(port), "--", host]
    if through:
        command = through.command(through.cluster.login.name, shlex.join(command))
    with waiting.for_(f"{host} to answer"):
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return _by_preference(done.stdout)


def route(owner: str, uuid: str, path: list[Node], user: str, jump_user: str | None = None) -> ssh.Route:
    """The way to the last node of `path`, through the first, with whichever keys this person holds."""
    if not (held := keys.held()):
        raise TpiError(f"You hold no SSH key with which to reach {path[-1].address}. {keys.WHERE_FROM}")
    return ssh.Route(Descriptor(owner, uuid, "ssh", path), keys.Login(user, held), jump_user)


def run(route: ssh.Route, script: str, name: str | None = None) -> str:
    """Run a script as root on a node, by default the route's last, and give its output."""
    node = route.cluster.node(name) if name else route.cluster.nodes[-1]
    whole = f"set -e; umask 022; cd /; export LC_ALL=C.UTF-8\n{{\n{script}\n}} </dev/null\n"
    # Not the shared connection: a script may remove the account that it came in by.
    command = route.command(node.name, _AS_ROOT, options=("-T", "-S", "none"))
    with waiting.for_(node.address):
        done = subprocess.run(command, input=whole, capture_output=True, text=True, errors="replace")
    if done.returncode == ssh.FAILED:
        raise _failure(route, node, done.stderr)
    if done.returncode:
        output = "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-8:])
        hint = f" '{route.user}' needs sudo without a password." if "sudo:" in output else ""
        raise TpiError(f"On {node.address}: {output or f'exit status {done.returncode}.'}{hint}")
    return done.stdout


def _failure(route: ssh.Route, node: Node, stderr: str) -> TpiError:
    if "Host key verification failed" in stderr:
        return TpiError(f"{node.address}, or the login node before it, has another host key than tpi was given.")
    if "Permission denied" in stderr or "Too many authentication failures" in stderr:
        return ssh.Refused(f"{node.address} refused your keys for user '{route.user}'. {keys.WHERE_FROM}")
    cause = (stderr.strip().splitlines() or ["the connection dropped"])[0].rstrip(".")
    return type(route.failure(node.name, stderr))(f"Cannot reach {node.address} on port {node.port}: {cause}.")


def run_as_any(owner: str, uuid: str, path: list[Node], users: list[list[str]], script: str) -> str:
    """Run a script as root, by the first account that admits this person. `users` has those to try on each node."""
    refusals = []
    for accounts in itertools.product(*users):
        try:
            return run(route(owner, uuid, path, accounts[-1], accounts[0]), script)
        except ssh.Refused as refusal:
            refusals.append(refusal)
    raise refusals[0]
