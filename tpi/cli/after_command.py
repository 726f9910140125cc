"""What follows a command: seeing to clusters that have torn themselves down, and to state that was left behind.

A command declares its part with one of the decorators here, placed right above its `def`. After a command that has
none, nothing follows.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, ParamSpec

from tpi.cli import terminal

P = ParamSpec("P")

_REFUSED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


class FollowUp(NamedTuple):
    """With the defaults, the user is only reminded of what teardowns have left."""

    finish: bool = False  # Destroy all that they have left.
    job: str | None = None  # Wait for the teardown that this job ordered, and finish only that.
    wait: bool = False  # Wait for the teardown that this command ordered.
    offer_to_move_state: bool = False


declared: FollowUp | None = None  # By the command that this process runs.


def _declaring(command: Callable[P, None], choose: Callable[[Mapping[str, object]], FollowUp]) -> Callable[P, None]:
    """`choose` gets the command's parsed arguments, which Typer passes by name."""

    @functools.wraps(command)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        global declared
        declared = choose(kwargs)
        command(*args, **kwargs)

    return wrapper


def only_reminds(command: Callable[P, None]) -> Callable[P, None]:
    """For a command that leaves all that is up as it is."""
    return _declaring(command, lambda _: FollowUp())


def changes_stacks(command: Callable[P, None]) -> Callable[P, None]:
    """For an operator's command that changes what is up, unless it is given `dry_run` or `no_apply`."""

    def choose(arguments: Mapping[str, object]) -> FollowUp:
        if arguments.get("dry_run") or arguments.get("no_apply"):
            return FollowUp()
        return FollowUp(finish=True, offer_to_move_state=True)

    return _declaring(command, choose)


def changes_jobs(command: Callable[P, None]) -> Callable[P, None]:
    """For a command that changes jobs. It asks a researcher nothing, and stays quick unless it is given `listen`."""
    return _declaring(command, lambda arguments: FollowUp(finish=True, wait=bool(arguments.get("listen"))))


def awaits_job(command: Callable[P, None]) -> Callable[P, None]:
    """For a command that sees the job `job_id` through, and so its teardown too."""
    return _declaring(command, lambda arguments: FollowUp(job=str(arguments["job_id"])))


def follow_up_for(exit_status: object) -> FollowUp | None:
    """What is due after the command has ended with this status."""
    if declared is None or exit_status in (_BAD_INPUT, _INTERRUPTED):
        return None
    return FollowUp() if exit_status == _REFUSED else declared


def run(exit_status: object) -> None:
    if (follow_up := follow_up_for(exit_status)) is None:
        return
    from tpi.clusters import pending_teardowns

    try:
        if pending_teardowns.watched():
            from tpi.lifecycle import teardown_cleanup

            teardown_cleanup.clean_up(terminal.say, finish=follow_up.finish, job=follow_up.job, wait=follow_up.wait)
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    if follow_up.offer_to_move_state and terminal.can_ask():
        from tpi.cli import state_offer

        state_offer.offer_to_move()
