"""Facts in, commands out. The operations with stamps also run, in a shell of this machine."""

from pathlib import Path

import pytest

from tests.deploys.hosts import commands_of
from tpi.deploys import revision
from tpi.deploys.facts.checks import FileMatches, PackagesInstalled, StampIsCurrent, Succeeds
from tpi.deploys.operations import commands, runtimes, secret_files, stamped, tracked_apt
from tpi.formats.storage_descriptor import Storage

KEYS = {"keys": {"access_key_id": "id", "secret_access_key": "hunter2"}, "dest": Path("/k/u.json")}
OWN_BUCKET, OTHER_BUCKET = (Storage("b", "u", "local", "object", backing) for backing in ("server", "s3"))

# The operation, its arguments, its fact, a part of its command, and its line in a report of drift.
CASES = [
    (commands.unless, {"test": "t", "command": "mend"}, Succeeds, "mend", "a check of the deploys fails: t"),
    (commands.require, {"test": "t", "error": "It's off.", "about": "off"}, Succeeds, "off.' >&2; false", "off"),
    (
        stamped.command,
        {"stamp": "s", "watched": ["/a"], "command": "load"},
        StampIsCurrent,
        "digest=$(cat /a 2>/dev/null | sha256sum) && { load\n} && mkdir -p /var/lib/tpi-node",
        "'s' is not as the last update left it",
    ),
    (
        stamped.service,
        {"service": "munge", "watched": ["/a"]},
        StampIsCurrent,
        "systemctl restart munge ||",
        "munge has not been restarted since its settings changed",
    ),
    (tracked_apt.packages, {"packages": ["a", "b"]}, PackagesInstalled, "--no-remove a b\n", "a package was removed"),
    (secret_files.put, {"content": "hunter2", "dest": Path("/k/a")}, FileMatches, "chmod 600", "/k/a was changed"),
    (secret_files.bucket_keys, {"storage": OWN_BUCKET, **KEYS}, FileMatches, "chmod 600", "/k/u.json was changed"),
    (secret_files.bucket_keys, {"storage": OTHER_BUCKET, **KEYS}, Succeeds, "chmod 600", "/k/u.json has lost its key"),
    (runtimes.unpacked, {}, Succeeds, "tar -x", f"/var/lib/tpi/runtime/{revision.runtime_version()} was removed"),
    (runtimes.current, {"node": "n"}, Succeeds, "mv -T", "/var/lib/tpi/runtime/current leads to another version"),
]


@pytest.mark.parametrize(("operation", "arguments", "fact", "part", "about"), CASES)
def test_an_operation_acts_only_if_its_fact_says_so(operation, arguments, fact, part, about):
    assert commands_of(operation, {fact: True}, **arguments) == []
    (repair,) = commands_of(operation, {fact: False}, **arguments)
    assert part in repair.get_raw_value()
    assert repair.about == about


def test_no_packages_need_no_command():
    assert commands_of(tracked_apt.packages, {}, packages=[]) == []


def test_a_secret_is_in_no_command(run, shell, tmp_path):
    file = tmp_path / "keys/a"
    assert run(lambda settings: secret_files.put(content="hunter2", dest=file)) is None
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("hunter2", 0o600)
    assert "hunter2" not in "".join(shell.commands)


def test_a_command_that_failed_is_still_due_and_one_that_succeeded_is_not(run, tmp_path):
    watched, log, gate = tmp_path / "watched", tmp_path / "log", tmp_path / "gate"

    def deploy(settings):
        stamped.command(stamp="s", watched=[watched], command=f"ls {gate} && cat {watched} >> {log}")

    watched.write_text("a")
    assert "No such file" in run(deploy)
    gate.touch()
    assert (run(deploy), run(deploy), log.read_text()) == (None, None, "a")
    watched.write_text("b")
    assert (run(deploy), log.read_text()) == (None, "ab")
