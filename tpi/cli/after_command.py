"""What a command does, once it has ended, about clusters that have torn themselves down."""

import itertools
from typing import NamedTuple

# The commands that speak of teardowns, each with its verbs that change things. Any other verb only reads.
_CHANGING = {
    "cluster": "create edit attach detach stop start destroy rm drain resume reboot replace accept-drift "
    "backup restore",
    "job": "push rerun cancel delete rm edit gc",
    "storage": "create edit rekey destroy rm",
    "network": "create destroy rm",
    "state": "",  # These promise to leave all that is up as it is.
    "cost": "",
    "apply": "",
}
_REFUSED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


class Part(NamedTuple):
    """A command's part in a teardown, as the arguments of `pending.settle`."""

    finish: bool = False
    job: str | None = None
    wait: bool = False


def part_of(arguments: list[str], exit_status: object) -> Part | None:
    options = set(itertools.takewhile("--".__ne__, arguments))
    words = [word for before, word in itertools.pairwise(["", *arguments]) if word[:1] != "-" and before != "--to"]
    command, verb, subject, *_ = [*words, "", "", ""]
    if command not in _CHANGING or exit_status in (_BAD_INPUT, _INTERRUPTED) or options & {"--help", "-h"}:
        return None
    if exit_status == _REFUSED or options & {"--dry-run", "--no-apply"}:
        return Part()
    if command == "job" and verb in ("wait", "pull"):
        return Part(job=subject)
    changes = command == "apply" or verb in _CHANGING[command].split()
    return Part(finish=changes, wait=(command, verb) == ("job", "push") and "--listen" in options)


def see_to_teardowns(arguments: list[str], exit_status: object) -> None:
    if part := part_of(arguments, exit_status):
        from tpi.cli import terminal
        from tpi.clusters import pending_teardowns

        try:
            pending_teardowns.settle(terminal.say, **part._asdict())
        except KeyboardInterrupt:
            raise SystemExit(_INTERRUPTED) from None


def see_to_state(arguments: list[str], exit_status: object) -> None:
    """Job commands stay quick, and ask a researcher nothing."""
    part = part_of(arguments, exit_status)
    if part and part.finish and next(word for word in arguments if word[:1] != "-") != "job":
        from tpi.cli import state

        state.offer_to_move()
