"""Which commands may finish a teardown."""

import contextlib
import inspect

import pytest
from typer.testing import CliRunner

from tpi.cli import after_command, commands
from tpi.cli.after_command import FollowUp
from tpi.cli.main import app

JOB = "j-aaaaaaaaaaaa"
REMINDING = ("cluster", "job", "storage", "network", "state", "cost", "apply")
FINISHING = {
    "cluster": "accept-drift attach backup create destroy detach drain edit reboot replace restore resume "
    "rm start stop",
    "job": "cancel delete edit gc push rerun rm",
    "network": "create destroy rm",
    "storage": "create destroy edit rekey rm",
}


@pytest.fixture(autouse=True)
def nothing_is_declared(tmp_path, monkeypatch):
    monkeypatch.setattr(after_command, "declared", None)
    monkeypatch.chdir(tmp_path)


def leaves(command, path=()):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from leaves(subcommand, (*path, name))
    if not hasattr(command, "commands"):
        yield " ".join(path), command


def declared_by(command):
    """A command declares before it begins. An argument that it does not take keeps it from beginning."""
    after_command.declared = None
    wrapper = inspect.unwrap(command.callback, stop=lambda each: "choose" in each.__code__.co_freevars)
    with contextlib.suppress(TypeError):
        wrapper("too", "many", *range(50), job_id=JOB)
    return after_command.declared


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_only_commands_that_change_things_finish_every_teardown(name):
    found = {verb: declared_by(command) for verb, command in leaves(commands.load(name))}
    assert {follow_up is not None for follow_up in found.values()} == {name in REMINDING}
    finishing = {verb for verb, follow_up in found.items() if follow_up and follow_up.finish}
    assert finishing == ({""} if name == "apply" else set(FINISHING.get(name, "").split()))
    offering = {verb for verb, follow_up in found.items() if follow_up and follow_up.offer_to_move_state}
    assert offering == (set() if name == "job" else finishing)


@pytest.mark.parametrize(
    ("command", "status", "follow_up"),
    [
        (f"--no-input job wait {JOB}", 10, FollowUp(job=JOB)),
        (f"job pull --to j-bbbbbbbbbbbb --all {JOB} path", 0, FollowUp(job=JOB)),
        (f"job listen {JOB}", 0, FollowUp()),
        ("job push job.toml", 0, FollowUp(finish=True)),
        ("job push job.toml --listen", 0, FollowUp(finish=True, wait=True)),
        ("job push job.toml --listen", 130, None),
        ("cluster create 1xH100 --dry-run", 0, FollowUp()),
        ("cluster destroy c", 1, FollowUp()),
        ("cluster destroy c", 2, None),
        ("cluster destroy --help", 0, None),
    ],
)
def test_what_follows_a_command_goes_by_its_arguments_and_how_it_ended(command, status, follow_up, monkeypatch):
    monkeypatch.setattr("tpi.cli.terminal.switches.no_input", False)
    CliRunner().invoke(app, command.split())
    assert after_command.follow_up_for(status) == follow_up
