"""How two jobs differ: in their settings, and in the files that were pushed."""

import difflib
from typing import Any

from tpi.jobs import credential_files
from tpi.jobs.client import about
from tpi.jobs.history import spec_of
from tpi.jobs.pull_folder import Entry
from tpi.remote import session, ssh

LARGEST_SHOWN = 1 << 20


def diff(first: str, second: str) -> dict[str, Any]:
    """A file's `patch` is None if it is large, is not text, or holds credentials."""
    settings = [_flattened(spec_of(job).model_dump()) for job in (first, second)]
    (old, hidden_before), (new, hidden_after) = _source(first), _source(second)
    hidden = hidden_before | hidden_after
    for entries in (old, new):
        for path in hidden & entries.keys():
            entries[path] = {"path": path}  # Only whether it is there is compared.
    paths = [path for path in sorted(old.keys() | new.keys()) if _identity(old.get(path)) != _identity(new.get(path))]
    before, after = (
        _contents(job, [entries[path] for path in paths if path in entries])
        for job, entries in ((first, old), (second, new))
    )
    return {
        "jobs": [first, second],
        "settings": [
            {"key": key, "from": settings[0].get(key), "to": settings[1].get(key)}
            for key in dict.fromkeys([*settings[0], *settings[1]])
            if settings[0].get(key) != settings[1].get(key)
        ],
        "files": [
            {
                "path": path,
                "change": _change(old.get(path), new.get(path)),
                "patch": _patch(path, before.get(path, b""), after.get(path, b""), path in old, path in new),
            }
            for path in paths
        ],
        "not_compared": sorted(hidden & old.keys() & new.keys()),
    }


def _source(job: str) -> tuple[dict[str, Entry], set[str]]:
    """Its entries by path, and its credential files."""

    def ask(route: ssh.Route) -> tuple[dict[str, Entry], set[str]]:
        listing = session.call(route, "source", id=job, paths=[])
        hidden = credential_files.in_listing(route, job, listing)
        entries = [*listing["entries"], *({"path": path} for path in hidden)]
        return {entry["path"]: entry for entry in entries}, hidden

    return about(job, lambda route: session.retrying(lambda: ask(route), 2))


def _identity(entry: Entry | None) -> Entry | None:
    """Less where it is kept, and when it was written."""
    return entry and entry | {"from": None, "mtime_ns": None}


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _change(old: Entry | None, new: Entry | None) -> str:
    if not old or not new:
        return "added" if new else "removed"
    return "mode changed" if "sha256" in old and old["sha256"] == new.get("sha256") else "changed"


def _contents(job: str, entries: list[Entry]) -> dict[str, bytes | None]:
    files = [entry for entry in entries if entry.get("size", LARGEST_SHOWN + 1) <= LARGEST_SHOWN]

    def fetch(route: ssh.Route) -> dict[str, bytes | None]:
        found: dict[str, bytes | None] = {}
        request = {"id": job, "area": "uploads", "files": [[entry["from"], 0, entry["size"]] for entry in files]}
        with session.start(route, "fetch", request) as stream:
            for entry in files:
                data = b"".join(iter(lambda: stream.receive()[1], b""))
                found[entry["path"]] = None if b"\0" in data or len(data) < entry["size"] else data
        return found

    others = {e["path"]: f"symlink to {e['link']}\n".encode(errors="replace") if "link" in e else None for e in entries}
    return others | (about(job, fetch) if files else {})


def _patch(path: str, old: bytes | None, new: bytes | None, had: bool, has: bool) -> str | None:
    if old is None or new is None:
        return None
    names = (f"a/{path}" if had else "/dev/null", f"b/{path}" if has else "/dev/null")
    texts = ([line.decode(errors="replace") for line in data.splitlines(keepends=True)] for data in (old, new))
    lines = difflib.unified_diff(next(texts), next(texts), *names)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
