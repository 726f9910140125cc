"""`tpi-node PROTOCOL VERB [ARGUMENT…]`: the one command that clients, Slurm, systemd and the deploys call on a node.

A verb is looked for in three places, in this order:

1. The commands of Slurm, systemd and the deploys: see `tpi.node.commands`.
2. The providers' own commands: see `tpi.node.providers.base`.
3. The requests of clients, which come as JSON on standard input: see `tpi.node.rpc.handlers`.

Running jobs, installed units and older clients call verbs by name, so none is ever renamed.
"""

import contextlib
import os
import sys

from tpi import __version__
from tpi.errors import MAKE_ROOM, TpiError
from tpi.formats import layout
from tpi.node import PROTOCOL, journal
from tpi.node.commands import COMMANDS, loading
from tpi.node.providers import registry


def main(arguments: list[str]) -> int:
    if len(arguments) < 2:
        sys.exit(f"tpi-node {__version__} is called by tpi. Use `tpi job …` on your own machine.")
    protocol, verb, *values = arguments
    journal.install()
    try:
        function = COMMANDS.get(verb) or registry.find_verb(verb)
        is_request = verb == "await-uploads" and not values  # A command and a request share this name.
        if function and not is_request:
            return function(*values) or 0
        if verb == "for-leaver":  # USER VERB: a request that root makes as someone who no longer has an account.
            from tpi.node.rpc import leavers

            user, verb = values
            leavers.become(user)
        _serve(protocol, verb)
    except TpiError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return 0


def _serve(protocol: str, verb: str) -> None:
    with loading():
        from tpi.formats import wire
        from tpi.node.rpc import serving
        from tpi.node.rpc.handlers import handler_of
        from tpi.node.rpc.mount_timeout import watched

        handler = handler_of(verb) if protocol == str(PROTOCOL) else None

    def not_understood(*_: object) -> None:
        raise wire.NotUnderstood(
            f"This cluster runs tpi {__version__}, which does not understand your client. "
            f"Install tpi {__version__}, or have an operator update the cluster with `pulumi up`."
        )

    os.umask(0o022)
    os.chdir("/")  # Under sudo, the folder is another user's home.
    if wire.is_transfer(verb):
        with contextlib.suppress(FileNotFoundError, PermissionError):  # The node daemon has yet to open it to all.
            os.utime(layout.ACTIVITY)
    serving.serve(watched(handler or not_understood), MAKE_ROOM)
