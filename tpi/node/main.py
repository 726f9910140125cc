"""`tpi-node PROTOCOL VERB …`: the one command that clients, Slurm and the deploys call on a node."""

import contextlib
import os
import sys

from tpi import __version__
from tpi.errors import MAKE_ROOM, TpiError
from tpi.formats import layout, wire
from tpi.node import PROTOCOL, journal
from tpi.node.rpc import serving


def main(arguments: list[str]) -> int:
    if len(arguments) < 2:
        sys.exit(f"tpi-node {__version__} is called by tpi. Use `tpi job …` on your own machine.")
    protocol, verb, *rest = arguments
    journal.install()
    try:
        # Each verb imports only what it needs: start-up is a good part of a push.
        if verb == "run":
            from tpi.node.runner import coordinator

            return coordinator.main(*rest)
        if verb == "work":
            from tpi.node.runner import worker

            worker.main(*rest)
        elif verb in ("exec", "enter"):
            from tpi.node.rpc import job_exec

            (job_exec.execute if verb == "exec" else job_exec.enter)(*rest)
        elif verb in ("record-end", "for-everyone"):
            from tpi.node.jobs import maintenance

            (maintenance.job_ended if verb == "record-end" else maintenance.for_everyone)(rest)
        elif verb == "watch-spot":
            from tpi.node.providers.aws import spot_notice

            spot_notice.watch(*rest)
        elif verb == "metadata":
            from tpi.node.providers.aws import metadata

            metadata.main(*rest)
        elif verb == "gpus":
            import json

            from tpi.node.hardware import gpus

            print(json.dumps(gpus.survey(*rest)))
        elif verb == "accounts":
            from tpi.node.system import accounts

            accounts.apply()
        elif verb == "accounts-match":
            from tpi.node.system import accounts

            print(*(differences := accounts.differences()), sep="\n", end="")
            return bool(differences)
        elif verb == "drift":
            from tpi.node.system.drift import commands

            commands.main(*rest)
        elif verb == "whole-queue":
            from tpi.node.slurm import whole_queue

            whole_queue.answer()
        elif verb in ("firewall", "firewall-match", "guard-ports"):
            from tpi.node.system.firewall import tables

            if verb == "firewall-match":
                return not tables.match()
            (tables.apply if verb == "firewall" else tables.guard_ports)()
        elif verb in ("finished", "survey", "glance", "pack", "pack-rest"):
            from tpi.node.jobs import pack

            pack.VERBS[verb](*rest)
        elif verb in ("backup", "backup-survey", "backup-compare", "backup-adopt"):
            from tpi.node.backup import tasks

            tasks.main(verb, rest)
        elif verb == "shell":
            from tpi.node.daemon import stop_requests

            print(stop_requests.from_a_shell(rest))
        elif verb in ("steward", "power", "wakes", "controller-keys"):
            _steward(verb, rest)
        elif verb == "buckets":
            from tpi.node.storage import bucket_settings

            bucket_settings.apply()
        elif verb == "bucket-key":
            from tpi.node.storage import bucket_settings

            print(bucket_settings.private_key(*rest))
        elif verb in ("mount-bucket", "renew-mount", "await-uploads"):
            _bucket_mount(verb, rest)
        elif verb == "for-leaver":
            from tpi.node.rpc import leavers

            leavers.become(rest[0])
            _serve(protocol, rest[1])
        else:
            _serve(protocol, verb)
    except TpiError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return 0


def _steward(verb: str, arguments: list[str]) -> None:
    import json

    from tpi.node.daemon import power_control, service
    from tpi.node.providers.aws import ec2

    if verb == "steward":
        service.main(*arguments)
    elif verb == "power":
        power_control.for_slurm(*arguments)
    elif verb == "wakes":
        power_control.tell_wakes()
    else:  # As AWS's credential_process.
        print(json.dumps({"Version": 1, **ec2.keys()}))


def _bucket_mount(verb: str, arguments: list[str]) -> None:
    from tpi.node.storage import bucket_uploads
    from tpi.node.storage.bucket_mount import renewal, service

    if verb == "mount-bucket":
        service.main(*arguments)
    elif verb == "renew-mount":
        renewal.main(*arguments)
    else:
        bucket_uploads.await_all(float(*arguments))


def _serve(protocol: str, verb: str) -> None:
    from tpi.node.rpc.handlers import handler_of
    from tpi.node.rpc.mount_timeout import watched

    def not_understood(*_: object) -> None:
        raise TpiError(
            f"This cluster runs tpi {__version__}, which does not understand your client. "
            f"Install tpi {__version__}, or have an operator update the cluster with `pulumi up`."
        )

    os.umask(0o022)
    os.chdir("/")  # Under sudo, the folder is another user's home.
    if wire.is_transfer(verb):
        with contextlib.suppress(OSError):
            os.utime(layout.ACTIVITY)
    handler = handler_of(verb) if protocol == str(PROTOCOL) else None
    serving.serve(watched(handler or not_understood), MAKE_ROOM)
