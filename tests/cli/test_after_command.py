"""Which commands may finish a teardown."""

import json
from types import SimpleNamespace

import pytest

from tpi.cli import commands
from tpi.cli.after_command import Part, part_of
from tpi.clusters import stop_reason

JOB = "j-aaaaaaaaaaaa"
FINISHING = {
    "cluster": "accept-drift attach backup create destroy detach drain edit reboot replace restore resume "
    "rm start stop",
    "job": "cancel delete edit gc push rerun rm",
    "network": "create destroy rm",
    "storage": "create destroy edit rekey rm",
}


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_only_commands_that_change_things_finish_every_teardown(name):
    verbs = getattr(commands.load(name), "commands", [""])
    found = {verb for verb in verbs if (part_of([name, verb], 0) or Part()).finish}
    assert found == ({""} if name == "apply" else set(FINISHING.get(name, "").split()))


@pytest.mark.parametrize(
    ("command", "status", "part"),
    [
        (f"--no-input job wait {JOB}", 10, Part(job=JOB)),
        (f"job pull --to j-bbbbbbbbbbbb --all {JOB} path", 0, Part(job=JOB)),
        (f"job listen {JOB}", 0, Part()),
        ("job push job.toml --listen", 0, Part(finish=True, wait=True)),
        ("job push job.toml --listen", 130, None),
        ("cluster create 1xH100 --dry-run", 0, Part()),
        ("cluster destroy c", 1, Part()),
        ("cluster destroy --help", 0, None),
    ],
)
def test_a_commands_part_goes_by_its_arguments_and_how_it_ended(command, status, part):
    assert part_of(command.split(), status) == part


def test_a_cluster_that_an_earlier_release_tore_down_is_not_destroyed_unasked(monkeypatch):
    said = {"format": 1, "why": "teardown", "kept": None, "at": 1, "spent": 0, "budget": None}
    monkeypatch.setattr(
        stop_reason.providers, "machines_of", lambda _: SimpleNamespace(stop_reason=lambda _: json.dumps(said))
    )
    cluster = SimpleNamespace(login=SimpleNamespace(name="c-0"))
    assert not stop_reason.awaits_destroy(stop_reason.read(cluster))
    said["whole"] = True
    assert stop_reason.awaits_destroy(stop_reason.read(cluster))
