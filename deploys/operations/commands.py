"""Commands that run only if a test fails."""

import shlex
from collections.abc import Generator

from pyinfra import host
from pyinfra.api import StringCommand, operation

from tpi import text
from tpi.deploys.facts.checks import Succeeds


class Repair(StringCommand):
    """A command that also says what is wrong with a node that needs it.

    A report of drift has the lines that the shell command `explain` prints there, or else `about`.
    """

    def __init__(self, command: str, about: str, explain: str = "", stdin: str = "") -> None:
        super().__init__(command, _stdin=stdin)  # Not in the command, which others can see, and is limited to 128 KiB.
        self.about = about
        self.explain = explain


Repairs = Generator[Repair, None, None]


@operation()
def unless(test: str, command: str, about: str = "", stdin: str = "") -> Repairs:
    """Run a command if a test fails.

    `server.shell` runs every time, and so could tell nothing of drift.

    + test: shell that succeeds if there is nothing to do
    + command: shell that makes it so
    + about: what is wrong if the test fails, for a report of drift
    + stdin: the command's input
    """
    if not host.get_fact(Succeeds, test=test):
        about = about or f"a check of the deploys fails: {text.path(' '.join(test.split()), 100)}"
        yield Repair(command, about, stdin=stdin)


@operation()
def require(test: str, error: str, about: str) -> Repairs:
    """Fail the node's configuration unless a test succeeds, for what tpi cannot put right.

    + test: shell that succeeds if all is well
    + error: the message with which the update fails
    + about: what is wrong, for a report of drift
    """
    yield from unless._inner(test=test, command=f"echo {shlex.quote(error)} >&2; false", about=about)
