"""Root's side: loading the tables, and keeping them as they should be."""

import ipaddress
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, read_json, read_or_nothing, write_atomic, write_if_changed
from tpi.formats import layout
from tpi.node.system import accounts
from tpi.node.system.firewall import ADDRESSES, JOB_TABLE, JOBS, LOADED, NFT, PEERS, RULES, TABLE, rules

LOOK_EVERY = 10

_LISTING = LOADED / "listing"  # As nft showed the node's table once it was loaded.
_EXPORTED = Path("/var/lib/nfs/etab")
_EXPORTS = Path("/etc/exports.d")
_SLURM_PORTS = {"slurmctldport": "6817", "slurmdport": "6818"}


def _nft(*arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([NFT, *arguments], input=stdin, capture_output=True, text=True)


def _load(text: str) -> None:
    if (done := _nft("--file", "-", stdin=text)).returncode:
        why = done.stderr.strip().partition("\n")[0].rpartition("Error: ")[2]
        raise TpiError(f"nftables does not take tpi's rules: {why}. It needs a kernel with nf_tables, and NET_ADMIN.")


def _listing() -> str:
    return _nft("list", "table", TABLE).stdout


def slurm_ports(conf: str) -> list[str]:
    own = re.findall(r"(?im)^(Slurm(?:ctl)?dPort)=(\d+(?:-\d+)?)\s*$", conf)
    return sorted((_SLURM_PORTS | {key.lower(): ports for key, ports in own}).values())


def nfs_clients(exported: str) -> list[rules.Network] | None:
    """Of all of the machine's exports, since they share one port. None if one is a name or a pattern."""
    try:
        return [ipaddress.ip_network(client, strict=False) for client in re.findall(r"(?m)^\S+\s+(\S*?)\(", exported)]
    except ValueError:
        return None


def _own_addresses() -> list[str]:
    return sorted(subprocess.run(["hostname", "--all-ip-addresses"], capture_output=True, text=True).stdout.split())


def _perimeter() -> rules.Perimeter | None:
    if not (peers := read_json(PEERS)):
        return None
    addresses = list(peers["nodes"].values())
    for node in peers["nodes"]:
        addresses += read_json(ADDRESSES / node) or []
    serves = any(_EXPORTS.glob("tpi-*.exports"))
    return rules.Perimeter(
        [ipaddress.ip_network(address.partition("%")[0]) for address in addresses],
        slurm_ports(read_or_nothing(layout.CLUSTER / "slurm.conf")),
        nfs_clients(read_or_nothing(_EXPORTED)) if serves else None,
    )


def _wanted() -> str:
    return rules.of_node([user["uid"] for user in read_json(accounts.WANTED)["users"].values()], _perimeter())


def _is_loaded(text: str) -> bool:
    return read_or_nothing(RULES) == text and _listing() == (read_or_nothing(_LISTING) or None)


def match() -> bool:
    peers = read_json(PEERS)
    return _is_loaded(_wanted()) and (not peers or read_json(ADDRESSES / peers["node"]) == _own_addresses())


def apply() -> None:
    if peers := read_json(PEERS):
        try:
            write_if_changed(ADDRESSES / peers["node"], json.dumps(_own_addresses()))
        except OSError as error:  # A full volume must not keep the rules from being loaded.
            print(f"The other nodes cannot be told this node's addresses: {error}", file=sys.stderr)
    text = _wanted()
    JOBS.mkdir(parents=True, exist_ok=True)
    with locked(LOADED / "lock"):
        if not _is_loaded(text):
            _load(text)
            write_if_changed(RULES, text)
            write_atomic(_LISTING, _listing(), durable=False)


def keep(_: object) -> float:
    """The steward's duty. Addresses change, and `nft flush ruleset` removes everyone's tables."""
    if jobs := list(JOBS.glob("[0-9]*")):
        present = _nft("list", "tables").stdout.splitlines()
        for job in jobs:
            if f"table {JOB_TABLE}{job.name}" not in present:
                _load(read_or_nothing(job))
    apply()
    return LOOK_EVERY


def guard_ports() -> None:
    """Through sudo, for the caller and the job that it runs in. Slurm's epilog removes the table."""
    # Below user.slice, users name their own cgroups.
    if not (found := re.search(r"(?m)^(?!.*/user\.slice/).*?/job_(\d+)(/|$)", read_or_nothing("/proc/self/cgroup"))):
        raise TpiError("Only a job can have private ports.")
    words = sys.stdin.read(1 << 20).split()
    if not words or not all(re.fullmatch(r"[0-9]{4,5}", word) and 1024 <= int(word) <= 65_535 for word in words):
        raise TpiError("Expected ports from 1024 to 65535.")
    uid = int(os.environ["SUDO_UID"])
    job = f"{found[1]}-{uid}"  # So nobody can ever replace another's table.
    text = rules.of_job(job, uid, set(map(int, words)))
    _load(text)
    JOBS.mkdir(parents=True, exist_ok=True)
    write_atomic(JOBS / job, text, durable=False)
