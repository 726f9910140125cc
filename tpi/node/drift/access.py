"""Comparing who can get in with what has been accepted, and taking the difference back.

Accepted are what the node had at its first update, and what later updates did themselves. So each update notes the
grants before it and after it, and one that was made by hand in between two updates stays drift.
"""

import json
import subprocess
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import write_atomic
from tpi.formats import layout, parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.drift import FORMAT, Grants
from tpi.node.drift import Finding, grants
from tpi.node.drift.grants import ACCOUNT, FILE, GROUP, KEY, MAIN_GROUP, PASSWORD, ROOT_UID, Grant
from tpi.node.system import access_files

_BEFORE = layout.ACCEPTED.with_name("access-before.json")


def _read(path: Path) -> set[Grant]:
    return {Grant(*row) for row in parsing.loads(Grants, path.read_bytes(), path)["grants"]}


def _write(path: Path, found: set[Grant]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomic(path, json.dumps(Grants(format=FORMAT, grants=[*sorted(found)])), mode=0o600)


def begin_update(repair: bool) -> None:
    """Note the grants before an update. Repairs come first, so that what a deploy puts back counts as its own."""
    if _BEFORE.exists():  # The last update was cut off.
        end_update()
    if repair:
        for finding in findings().values():
            if finding.repair:
                finding.repair()
    _write(_BEFORE, grants.survey())


def end_update() -> None:
    """Accept what the update itself has changed."""
    if not layout.ACCEPTED.exists():
        _write(layout.ACCEPTED, grants.survey())
    elif _BEFORE.exists():
        _write(layout.ACCEPTED, after_update(_read(layout.ACCEPTED), _read(_BEFORE), grants.survey()))
    _BEFORE.unlink(missing_ok=True)


def after_update(accepted: set[Grant], before: set[Grant], now: set[Grant]) -> set[Grant]:
    """The grants that are accepted after an update.

    What has gone is forgotten, but for a file that was changed or removed by hand, which a repair puts back.
    """
    touched = {grant.subject for grant in before ^ now if grant.kind == FILE}
    originals = {grant for grant in accepted if grant.kind == FILE and grant.subject not in touched}
    return (accepted & now) | (now - before) | originals


def accept(shown: Collection[str]) -> None:
    """Accept the findings with these descriptions, and so only those that a person has been shown."""
    accepted, now = _read(layout.ACCEPTED), grants.survey()
    chosen = {grant for grant, finding in _compare(accepted, now).items() if finding.description in shown}
    paths = {grant.subject for grant in chosen if grant.kind == FILE}
    _write(layout.ACCEPTED, {grant for grant in accepted if grant.subject not in paths} | (chosen & now))


def findings() -> dict[Grant, Finding]:
    return _compare(_read(layout.ACCEPTED), grants.survey()) if layout.ACCEPTED.exists() else {}


def _compare(accepted: set[Grant], now: set[Grant]) -> dict[Grant, Finding]:
    originals = {grant.subject: grant for grant in accepted if grant.kind == FILE}
    present = {grant.subject for grant in now if grant.kind == FILE}
    missing = {grant for path, grant in originals.items() if path not in present}
    ours, found = grants.stack_accounts(), {}
    cluster = Descriptor.read_if_present(layout.DESCRIPTOR)
    keep = f"`tpi cluster accept-drift {cluster.id if cluster else 'CLUSTER'}`"
    for grant in sorted((now - accepted) | missing, key=lambda grant: (grant.subject, grant)):
        if grant.kind == FILE:
            finding = _file_finding(
                Path(grant.subject), originals.get(grant.subject), None if grant in missing else grant
            )
        else:
            finding = _account_finding(grant, ours, is_new=Grant(ACCOUNT, grant.subject) not in accepted)
        if layout.CLAIM.exists() and not _is_only_about(ours, grant, originals):
            finding = Finding(finding.description)  # A repair could lock the machine's owners out.
        found[grant] = finding._replace(remedy=f"undo it, or keep it with {keep}")
    return found


def _is_only_about(ours: set[str], grant: Grant, originals: Collection[str]) -> bool:
    if grant.kind != FILE:
        return grant.subject in ours
    rules = access_files.settings(grant.detail)
    is_a_new_sudoers_file = _is_sudoers(Path(grant.subject)) and grant.subject not in originals
    names = set(access_files.grantees(rules))
    return is_a_new_sudoers_file and bool(names) and names <= ours | {f"%{n}" for n in (*ours, layout.USERS_GROUP)}


def _account_finding(grant: Grant, ours: set[str], is_new: bool) -> Finding:
    name = grant.subject
    expire = partial(_run, "usermod", "--expiredate=1970-01-02", "--", name)
    if grant.kind == ACCOUNT:
        return Finding(f"the account {name} can log in, and is not in the stack file", expire)
    if grant.kind == ROOT_UID:
        return Finding(f"the account {name} has root's UID", None if name in (*ours, "root") else expire)
    if grant.kind == PASSWORD:
        return Finding(f"{name} was given a password", partial(_run, "usermod", "--lock", "--", name))
    if grant.kind == GROUP:
        leave = partial(_run, "gpasswd", f"--delete={name}", "--", grant.detail)
        return Finding(f"{name} was added to the group {grant.detail}", leave)
    if grant.kind == MAIN_GROUP:  # usermod would change the group of the files in their home too.
        return Finding(f"{name} has {grant.detail} as primary group")
    assert grant.kind == KEY
    description = f"{name} was given {access_files.describe_key(grant.detail)}, in {grant.place}"
    if is_new and name != "root":
        return Finding(description, expire)
    return Finding(description, partial(_disable_key, grant) if _can_replace(grant) else None)


def _is_sudoers(path: Path) -> bool:
    return "sudoers" in (path.name, path.parent.stem)


def _file_finding(path: Path, old: Grant | None, new: Grant | None) -> Finding:
    if new:
        before = old.detail if old else ""
        if _is_sudoers(path):
            effect = access_files.describe_sudoers_change(before, new.detail)
        else:
            effect = access_files.describe_sshd_change(before, new.detail)
        description = f"{path} was {'changed' if old else 'added'}{effect}"
    else:
        description = f"{path} was removed"
    return Finding(description, partial(_restore, path, old))


def _restore(path: Path, original: Grant | None) -> None:
    """Put back the accepted file, or none. What is there is kept, under a name that neither sudo nor sshd reads."""
    mode = 0o440 if _is_sudoers(path) else 0o644
    if path.is_file():
        mode &= path.stat().st_mode
        aside = path.with_name(f"{path.name}.disabled-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}")
        write_atomic(aside, path.read_bytes(), mode=0o600)
    if original:
        write_atomic(path, original.detail.encode(errors="surrogateescape"), mode=mode)
    else:
        path.unlink(missing_ok=True)
    if not _is_sudoers(path):
        (layout.STAMPS / "sshd").unlink(missing_ok=True)  # So the deploys check sshd's settings, and reload it.


def _can_replace(key: Grant) -> bool:
    return grants.local_accounts()[key.subject].run("test", "-w", str(Path(key.place).parent)).returncode == 0


def _disable_key(grant: Grant) -> None:
    account = grants.local_accounts()[grant.subject]
    lines = account.read(grant.place).split("\n")
    content = "\n".join(f"# Disabled by tpi: {line}" if line.strip() == grant.detail else line for line in lines)
    replace = 'new=$(mktemp "$1.XXXXXX") && cat > "$new" && chmod --reference="$1" "$new" && mv -T "$new" "$1"'
    if (done := account.run("sh", "-c", replace, "sh", grant.place, stdin=content)).returncode:
        raise TpiError(
            f"Cannot disable {access_files.describe_key(grant.detail)} in {grant.place}: {done.stderr.strip()}"
        )


def _run(*command: str) -> None:
    if (done := subprocess.run(command, capture_output=True, errors="replace", stdin=subprocess.DEVNULL)).returncode:
        raise TpiError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
