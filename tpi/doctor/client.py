"""The checks of the user's own machine."""

import os
import shutil
from collections.abc import Iterator

from tpi import paths, providers, text
from tpi.clusters import known
from tpi.doctor.findings import FAILED, OK, WARNING, Finding
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.remote import keys
from tpi.spec.stack_file import parse_spec
from tpi.tools import pulumi
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

HERE = "this machine"
STACK_CHECK = "stack "  # The id of a stack follows.
_LEAST_FREE = 1 << 30


def examine() -> tuple[list[Finding], list[Descriptor]]:
    """Its findings, and the clusters that it knows."""
    findings = [_check_ssh(), _check_keys(), _check_home()]
    try:
        workspace = Workspace.current()
    except TpiError as error:
        return [*findings, Finding(HERE, "workspace", FAILED, str(error), "Correct TPI_WORKSPACE, or unset it.")], []
    except OSError as error:  # The default workspace is in TPI_HOME.
        return [*findings, Finding(HERE, "workspace", FAILED, str(error), "Set TPI_HOME to a folder of yours.")], []
    clusters = known.refreshed(workspace)
    findings += _check_provisioning(workspace)
    if not clusters:
        remedy = "Make one with `tpi cluster create 1xH100`, or join one with `tpi cluster connect`."
        findings.append(Finding(HERE, "clusters", WARNING, "It knows no cluster.", remedy))
    return findings, clusters


def _check_ssh() -> Finding:
    if lacking := [program for program in ("ssh", "ssh-keygen") if not shutil.which(program)]:
        return Finding(HERE, "ssh", FAILED, f"{text.some(lacking)}: not on PATH.", "Install OpenSSH's client.")
    return Finding(HERE, "ssh", OK, "OpenSSH is installed.")


def _check_keys() -> Finding:
    try:
        held = keys.held()
    except (TpiError, OSError) as error:
        return Finding(HERE, "keys", FAILED, str(error), keys.WHERE_FROM)
    if loose := [str(key.file) for key in held if key.file and key.file.stat().st_mode & 0o077]:
        message = f"Others can read {text.some(loose)}, so ssh will not use it."
        return Finding(HERE, "keys", WARNING, message, f"chmod 600 {loose[0]}")
    if not held:
        return Finding(HERE, "keys", WARNING, "It has no SSH key.", f"{keys.WHERE_FROM} Only `local` makes its own.")
    return Finding(HERE, "keys", OK, f"It has {text.count(len({key.public for key in held}), 'SSH key')}.")


def _check_home() -> Finding:
    folder = next(each for each in (paths.home(), *paths.home().parents) if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        return Finding(HERE, "home", FAILED, f"{folder} cannot be written.", "Set TPI_HOME to a folder of yours.")
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE:
        return Finding(HERE, "home", WARNING, f"{folder} has only {text.size(free)} free.", "Make room on its disk.")
    return Finding(HERE, "home", OK, f"{paths.home()} has {text.size(free)} free.")


def _check_provisioning(workspace: Workspace) -> Iterator[Finding]:
    """Check Pulumi, the stack files, the backend and the providers.

    Someone who only runs jobs has no stack files, and needs none of this.
    """
    if not (names := workspace.stack_ids()):
        return
    if engine := pulumi.find():
        yield Finding(HERE, "pulumi", OK, f"Pulumi is at {engine}.")
    else:
        yield Finding(HERE, "pulumi", WARNING, "Pulumi is missing or too old. Jobs need none.", "Run `tpi setup`.")
    in_use, valid = set(), 0
    for name in names:
        try:
            path = workspace.stack_file(name)
            in_use.add(parse_spec(path.read_text(encoding="utf-8", errors="replace"), path).provider)
            valid += 1
        except (TpiError, OSError) as error:
            yield Finding(HERE, STACK_CHECK + name, FAILED, str(error), "Correct the file. `tpi plan` checks it too.")
    if valid:
        yield Finding(HERE, "stacks", OK, f"{workspace.root} has {text.count(valid, 'valid stack file')}.")
    try:
        stacks.read(workspace)
    except TpiError as error:
        yield Finding(HERE, "backend", WARNING, str(error), "Jobs go on without the state. See `tpi env`.")
    for name in sorted(in_use):
        for diagnosis in providers.get(name).diagnose():
            yield Finding(HERE, name, WARNING if diagnosis.remedy else OK, diagnosis.message, diagnosis.remedy)
