"""`tpi doctor --bundle` on a real cluster, whose journals have had secrets planted in them."""

import json
import shlex
import stat
import tarfile
from pathlib import Path

from tpi import __version__

# As tpi's own units and tpi-node might log them. Only redaction can remove these.
LOGGED = {
    "Post https://hooks.example.invalid/services/planted-hook failed": "planted-hook",
    "proxyconnect tcp: http://me:planted-proxy@proxy.invalid:3128 refused": "planted-proxy",
    "Failed to create file system: secret_access_key = planted-key": "planted-key",
    "The server does not know AKIAPLANTED234567890": "AKIAPLANTED",
    "it said planted in the shell": "planted in the shell",
}


def bundle(client, folder, *arguments):
    """Its files' text by name, and what the command said of it."""
    shown = client.but(cwd=folder, TPI_WORKSPACE=client.cwd).json("doctor", "--bundle", *arguments)
    path = Path(shown["path"])
    assert (path.parent, stat.S_IMODE(path.stat().st_mode)) == (folder, 0o600)
    with tarfile.open(path) as archive:
        files = {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}
    assert list(files) == shown["files"]
    return files, shown


def test_an_admin_gets_every_nodes_versions_and_journal_and_no_secret(tpi, ada, project, tmp_path):
    commands = ["echo planted-log $PLANTED_TOKEN", "logger planted-by-a-job $PLANTED_TOKEN", ": planted-command"]
    ada.but(PLANTED_TOKEN="planted-secret").output(project, commands, secrets=["PLANTED_TOKEN"])
    # The journal of slurmctld's unit gets this name, in sudo's line for the job's end.
    ada.ssh("main", "srun --job-name=planted-name true")
    script = [f"logger --tag tpi-node {shlex.quote(line)}; echo {shlex.quote(line)}" for line in LOGGED]
    # sudo logs its command line in the unit that runs it.
    script += ["sudo true planted-for-sudo", "logger --tag tpi-node the last line"]
    plant = f"printf '%s\\n' {shlex.join(script)} > /run/plant"
    plant += "; systemd-run --quiet --wait --collect --unit=tpi-planted sh /run/plant; rm /run/plant"
    tpi("ssh", "main-0", "--", f"sudo sh -c {shlex.quote(plant)}")
    journal = tpi.ssh("main-0", "sudo journalctl --sync; sudo journalctl --lines=1000")
    assert all(secret in journal for secret in (*LOGGED.values(), "planted-for-sudo"))

    files, shown = bundle(tpi.but(MY_PASSWORD="planted in the shell", OTHER="planted-variable"), tmp_path, "main")
    assert not shown["notes"]
    assert "Slurm answers" in files["findings.txt"]
    assert all(f"{name}: " in files["versions.txt"] for name in ("Python", "OS", "OpenSSH", "Pulumi", "pyinfra"))
    assert json.loads(files["clusters/main/descriptor.json"])["instance_type"] == "2xH100"
    for node, daemon in {"main-jumphost": "slurmctld", "main-0": "slurmd", "main-1": "slurmd"}.items():
        report = files[f"clusters/main/{node}.txt"]
        assert f"tpi: {__version__}\n" in report
        assert "Slurm: slurm" in report
        assert "tpi-steward.service active running" in report
        assert "The node daemon has started" in report
        assert f" {daemon}[" in report
    assert "the last line" in files["clusters/main/main-0.txt"]
    assert "Post https://[redacted] failed" in files["clusters/main/main-0.txt"]
    everything = "\n".join(files.values())
    assert not [line for line in everything.replace("tpi-planted", "").splitlines() if "planted" in line.lower()]
    assert "ssh-ed25519" not in everything
    assert "PRIVATE KEY" not in everything


def test_a_user_gets_what_they_can_read_and_is_told_so(ada, tmp_path):
    files, shown = bundle(ada.but(TPI_USER="ada"), tmp_path, "main")
    (note,) = shown["notes"]
    assert "only the logs that 'ada' can read" in note
    assert note in files["README.txt"]
    assert f"tpi: {__version__}\n" in files["clusters/main/main-0.txt"]
    assert " slurmd[" not in files["clusters/main/main-0.txt"]


def test_a_node_that_cannot_be_reached_is_a_note(tpi, tmp_path):
    local = tpi.machines("main")
    systemctl = ["exec", local.name("main-1"), "systemctl"]
    local.engine.call(*systemctl, "stop", "ssh")
    try:
        files, shown = bundle(tpi, tmp_path, "main")
    finally:
        local.engine.call(*systemctl, "start", "ssh")
    (note,) = shown["notes"]
    assert note.startswith("main-1: Cannot reach main-1")
    assert note in files["README.txt"]
    assert "clusters/main/main-0.txt" in files
