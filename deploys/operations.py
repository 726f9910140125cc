"""Operations that the deploys share. Each reads the node's state and changes only the difference."""

import contextlib
import hashlib
import posixpath
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ParamSpec, cast

from pyinfra import api
from pyinfra.context import host
from pyinfra.facts.server import Command
from pyinfra.operations import files

from tpi.deploys import apt
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout

P = ParamSpec("P")
Deploy = Callable[[NodeSettings], None]


# pyinfra's own types for these two allow no positional argument.
def operation(commands: Callable[P, Iterator[api.StringCommand]]) -> Callable[P, None]:
    return cast(Callable[P, None], api.operation()(cast(Any, commands)))


def deploy(name: str) -> Callable[[Deploy], Deploy]:
    return cast(Callable[[Deploy], Deploy], api.deploy(name))


_recordings: list[list[str]] = []


@contextlib.contextmanager
def recording() -> Iterator[list[str]]:
    """Inside, the operations of this module become lines of a shell script, which has the same effect."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def _record(test: str, command: str) -> None:
    _recordings[-1].append(f"sh -c {shlex.quote(test)} >/dev/null 2>&1 || sh -c {shlex.quote(command)} || exit")


def succeeds(test: str) -> bool:
    """Inside an operation, this is asked when the operation's turn comes; in a deploy, before any has run."""
    return bool(host.get_fact(Command, f"if {{ {test}; }} >/dev/null 2>&1; then echo yes; else echo no; fi") == "yes")


def writing(path: str | Path, mode: str) -> str:
    """Shell that replaces a file with its input, in one step."""
    folder = posixpath.dirname(path)
    return (
        f"{{ [ -d {folder} ] || mkdir -p {folder}; }} && new=$(mktemp {folder}/.tpi.XXXXXX) && "
        f'cat > "$new" && chmod {mode} "$new" && mv -T "$new" {path}'
    )


def put(path: str | Path, content: str, mode: str = "644") -> None:
    """pyinfra's own upload takes four round trips to find that it need not change the file."""
    digest = hashlib.sha256(content.encode()).hexdigest()
    same = f'[ "$(stat -c %a {path})" = {mode} ] && [ "$(sha256sum < {path})" = "{digest}  -" ]'
    removed = f"[ -e {path} ] || echo {path} was removed"
    unless(same, writing(path, mode), content, about=f"{path} was changed", explain=removed)


def directory(path: Path, mode: str) -> None:
    if _recordings:
        _record("false", f"install -d -m {mode} {path}")
    else:
        files.directory(path=str(path), mode=mode)


@operation
def _unless(about: str, explain: str, test: str, command: str, stdin: str) -> Iterator[api.StringCommand]:
    if not succeeds(test):
        yield api.StringCommand(command, _stdin=stdin)  # Not in the command, which Linux limits to 128 KiB.


def unless(test: str, command: str, stdin: str = "", *, about: str = "", explain: str = "") -> None:
    """Run `command` if `test` fails.

    A report of drift says what is wrong: in the lines that the shell command `explain` prints, or else with `about`.
    """
    if _recordings:
        _record(test, f"printf %s {shlex.quote(stdin)} | {{ {command}; }}" if stdin else command)
    else:
        _unless(about, explain, test, command, stdin)


def on_change(
    name: str,
    watched: Sequence[str | Path],
    command: str,
    also_unless: str = "true",
    *,
    about: str = "",
    explain: str = "",
) -> None:
    """Run `command` if these files differ from when it last succeeded, or if the test `also_unless` fails.

    A stamp on the node, unlike the memory of this run, still knows after an update that was cut off.
    """
    digest, stamp = f"cat {shlex.join(map(str, watched))} 2>/dev/null | sha256sum", f"{layout.STAMPS}/{name}"
    unless(
        f'[ "$({digest})" = "$(cat {stamp})" ] && {also_unless}',
        f'digest=$({digest}) && {{ {command}; }} && mkdir -p {layout.STAMPS} && echo "$digest" > {stamp}',
        about=about or f"'{name}' is not as the last update left it",
        explain=explain,
    )


def service(name: str, watched: Sequence[str | Path], restart: str = "") -> None:
    """Keep a service running, and restart it when these files have changed."""
    why = f"{{ journalctl --unit={name} --lines=8 --output=cat --no-pager >&2; false; }}"
    restart = restart or f"systemctl reset-failed {name} 2>/dev/null; systemctl restart {name} || {why}"
    active, outdated = (
        f"systemctl is-active --quiet {name}",
        f"{name} has not been restarted since its settings changed",
    )
    on_change(name, watched, restart, active, about=outdated, explain=f"{active} || echo {name} is stopped")


def installed(packages: Sequence[str]) -> None:
    if packages:
        lacking = (
            f"for name in {' '.join(packages)}; do {apt.has(['$name'])} || echo the package $name was removed; done"
        )
        unless(apt.has(packages), apt.install(packages), explain=lacking)


def boot_script(name: str, description: str, script: str) -> None:
    """Run a script now if it has changed, and at every boot."""
    path, unit = f"/usr/local/lib/tpi/{name}", f"/etc/systemd/system/tpi-{name}.service"
    put(path, f"#!/bin/sh\nset -e\n{script}", "755")
    put(
        unit,
        f"[Unit]\nDescription={description}\nWants=network-online.target\nAfter=network-online.target\n"
        "Before=slurmd.service\nStartLimitIntervalSec=0\n\n"
        f"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={path}\nRestart=on-failure\nRestartSec=5\n\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )
    on_change(f"{name}-unit", [unit], f"systemctl enable --quiet tpi-{name}")
    service(f"tpi-{name}", [path, unit])
