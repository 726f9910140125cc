"""The workspace as git has it."""

import logging
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tpi.errors import BadInput

log = logging.getLogger(__name__)


def _run(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """git's output. None if it fails, which is how it answers many questions, or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=stdin, capture_output=True)
    except FileNotFoundError:
        return None
    if done.returncode:
        log.debug("git %s: exit status %d. %s", arguments[0], done.returncode, done.stderr.decode(errors="replace"))
        return None
    return done.stdout


def _line(root: Path, *arguments: str) -> str | None:
    return (_run(root, *arguments) or b"").decode(errors="surrogateescape").strip() or None


def top(root: Path) -> Path | None:
    """The top folder of the repository that `root` is in."""
    found = _line(root, "rev-parse", "--show-toplevel")
    return Path(found) if found else None


def branch(root: Path) -> str | None:
    """The branch that pull requests go into."""
    if remote := _line(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("origin/")
    usual = (name for name in ("main", "master") if _line(root, "rev-parse", "--verify", "--quiet", name))
    return next(usual, None) or _line(root, "symbolic-ref", "--short", "HEAD")


def origin(root: Path, path: str) -> str | None:
    """The commit that added a file, and where: the same in every whole clone."""
    commit = _line(root, "log", "--format=%H", "--diff-filter=A", "--no-renames", "--max-count=1", "--", path)
    return commit and f"{commit} {_line(root, 'rev-parse', '--show-prefix') or ''}{path}"


def base(root: Path, revision: str) -> str:
    """Where this branch left that revision, so that what others have merged since does not show as undone."""
    if not top(root):
        raise BadInput(f"--base: {root} is not in a git repository.")
    if not (commit := _line(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")):
        raise BadInput(f"--base {revision}: git has no such commit here. In a shallow clone, fetch it first.")
    return _line(root, "merge-base", commit, "HEAD") or commit


def tree(root: Path, commit: str) -> dict[str, str]:
    """The id of each file's contents, by its path from the workspace's root."""
    rows = (_run(root, "ls-tree", "-r", "-z", commit) or b"").decode(errors="surrogateescape").split("\0")
    entries = (row.split(None, 3) for row in rows if row)
    return {path: blob for _, kind, blob, path in entries if kind == "blob"}


def contents(root: Path, blobs: Iterable[str]) -> dict[str, bytes]:
    """The contents that have these ids, as far as git has them."""
    output = _run(root, "cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in set(blobs)).encode()) or b""
    found, position = {}, 0
    while position < len(output):
        end = output.index(b"\n", position) + 1
        blob, *details = output[position:end].decode().split()
        position = end
        if len(details) == 2:
            found[blob], position = output[end : end + int(details[1])], end + int(details[1]) + 1
    return found


def changed(root: Path, commit: str, paths: Iterable[str]) -> list[str]:
    """Those of these files that the commit has, and that are no longer as it has them."""
    found = _line(root, "diff", "--name-only", "--relative", "--diff-filter=a", "--no-renames", commit, "--", *paths)
    return (found or "").splitlines()


def ignored(root: Path, paths: Iterable[str]) -> set[str]:
    """Those of these paths that git ignores."""
    listed = "".join(f"{path}\0" for path in paths).encode(errors="surrogateescape")
    found = _run(root, "check-ignore", "-z", "--stdin", stdin=listed) if listed else None
    return set((found or b"").decode(errors="surrogateescape").split("\0")) - {""}
