"""How two jobs differ: in their settings, their packages, and the files that were pushed."""

import difflib
from collections.abc import Mapping
from typing import TypedDict

from tpi.formats import job_verbs
from tpi.formats.installed import Versions
from tpi.formats.job_files import Entry
from tpi.formats.job_record import Origin
from tpi.formats.job_verbs import ListingRequest
from tpi.jobs import credential_files, fetch
from tpi.jobs.client import on_cluster_of
from tpi.jobs.history import spec_of, versions_of
from tpi.remote import session, ssh

LARGEST_SHOWN = 1 << 20

SettingChange = TypedDict("SettingChange", {"key": str, "from": object, "to": object})

_Snapshot = dict[str, Entry | None]  # By path. None stands for a credential file, which is never looked into.


class FileChange(TypedDict):
    path: str
    change: str
    patch: str | None  # None if the file is large, is not text, or holds credentials.


class Diff(TypedDict):
    jobs: list[str]
    settings: list[SettingChange]
    packages: list[SettingChange] | None  # With `python` among them. None unless both jobs have recorded theirs.
    git: list[SettingChange]  # Of `commit`, `branch` and `dirty`.
    files: list[FileChange]
    not_compared: list[str]  # The credential files that both have.


def diff(first: str, second: str) -> Diff:
    settings = [_flattened(spec_of(job).model_dump()) for job in (first, second)]
    (old, hidden_before, old_origin), (new, hidden_after, new_origin) = _snapshot(first), _snapshot(second)
    hidden = hidden_before | hidden_after
    for entries in (old, new):
        entries.update(dict.fromkeys(hidden & entries.keys()))
    changes = {path: change for path in sorted(old.keys() | new.keys()) if (change := _change(path, old, new))}
    before, after = (
        _contents(job, {path: entries[path] for path in changes if path in entries})
        for job, entries in ((first, old), (second, new))
    )
    return {
        "jobs": [first, second],
        "settings": _differences(*settings),
        "packages": _package_differences(versions_of(first), versions_of(second)),
        "git": _git_differences(old_origin, new_origin),
        "files": [
            {
                "path": path,
                "change": change,
                "patch": _patch(path, before.get(path, b""), after.get(path, b""), path in old, path in new),
            }
            for path, change in changes.items()
        ],
        "not_compared": sorted(hidden & old.keys() & new.keys()),
    }


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[SettingChange]:
    keys = dict.fromkeys([*old, *new])
    return [{"key": key, "from": old.get(key), "to": new.get(key)} for key in keys if old.get(key) != new.get(key)]


def _package_differences(old: Versions | None, new: Versions | None) -> list[SettingChange] | None:
    if not old or not new:
        return None
    return _differences(*({"python": each["python"], **each["packages"]} for each in (old, new)))


def _git_differences(first: Origin | None, second: Origin | None) -> list[SettingChange]:
    return _differences(*(origin["git"] or {} if origin else {} for origin in (first, second)))


def _snapshot(job: str) -> tuple[_Snapshot, set[str], Origin | None]:
    """A job's pushed files, which of them hold credentials, and where they came from."""

    def ask(route: ssh.Route) -> tuple[_Snapshot, set[str], Origin | None]:
        listing = session.ask(route, job_verbs.SOURCE, ListingRequest(id=job, paths=[]))
        hidden = credential_files.in_listing(route, job, listing)
        entries: _Snapshot = {entry["path"]: entry for entry in listing["entries"]}
        return entries | dict.fromkeys(hidden), hidden, listing["job"].get("origin")

    return on_cluster_of(job, lambda route: session.retrying(lambda: ask(route), 2))


def _flattened(table: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _change(path: str, before: _Snapshot, after: _Snapshot) -> str | None:
    """How a file differs, if it does. Its time does not count."""
    if path not in before:
        return "added"
    if path not in after:
        return "removed"
    old, new = before[path], after[path]
    if old is None or new is None or "link" in old or "link" in new:
        return None if old == new else "changed"
    if old["sha256"] != new["sha256"]:
        return "changed"
    return None if old["executable"] == new["executable"] else "mode changed"


def _contents(job: str, entries: _Snapshot) -> dict[str, bytes | None]:
    """The text to compare of each, or None if there is none to show."""
    contents: dict[str, bytes | None] = dict.fromkeys(entries)
    files = []
    for path, entry in entries.items():
        if entry is None:
            continue
        if "link" in entry:
            contents[path] = f"symlink to {entry['link']}\n".encode(errors="replace")
        elif entry["size"] <= LARGEST_SHOWN:
            files.append(entry)

    def read_files(route: ssh.Route) -> None:
        with fetch.begin(route, job, "uploads", files) as stream:
            for entry in files:
                data = fetch.whole_file(stream)
                contents[entry["path"]] = None if b"\0" in data or len(data) < entry["size"] else data

    if files:
        on_cluster_of(job, read_files)
    return contents


def _patch(path: str, old: bytes | None, new: bytes | None, had: bool, has: bool) -> str | None:
    if old is None or new is None:
        return None
    names = (f"a/{path}" if had else "/dev/null", f"b/{path}" if has else "/dev/null")
    texts = ([line.decode(errors="replace") for line in data.splitlines(keepends=True)] for data in (old, new))
    lines = difflib.unified_diff(next(texts), next(texts), *names)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
