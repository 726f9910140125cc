"""A change to what is put on the nodes, as a diff. A team's deploys are shown as their source, and never run."""

import difflib
from collections.abc import Iterator

from tpi.plan import redaction
from tpi.plan.sides import Version
from tpi.spec.cluster import ClusterSpec
from tpi.workspace import git
from tpi.workspace.folder import Workspace

_LARGEST = 200_000  # Bytes of a file that is shown.


def _settings_as_lines(version: Version | None) -> dict[str, list[str]]:
    if not version or not isinstance(spec := version.spec, ClusterSpec):
        return {}
    return {
        "packages": sorted(spec.packages),
        "slurm.conf": [f"{key}={value}" for key in sorted(spec.slurm) for value in spec.slurm[key]],
        "deploys, in order": spec.deploys,
    }


def _diff(name: str, old: list[str], new: list[str]) -> Iterator[str]:
    """A unified diff with secrets hidden. The real lines are compared, so a changed secret still shows as a change."""
    shown: dict[str, str] = {}
    for lines in (old, new):
        pairs = zip(lines, redaction.hide("\n".join(lines)).split("\n"), strict=False)
        shown |= {line: hidden for line, hidden in pairs if hidden != line}
    for number, line in enumerate(difflib.unified_diff(old, new, name, name, lineterm="")):
        yield line if number < 2 or line.startswith("@@") else line[0] + shown.get(line[1:], line[1:])


def diff(workspace: Workspace, old: Version | None, new: Version) -> str:
    """How a cluster's packages, Slurm settings and deploys change."""
    before, after = _settings_as_lines(old), _settings_as_lines(new)
    lines = [line for name in after for line in _diff(name, before.get(name, []), after[name])]
    had = old.files if old else {}
    changed = [path for path in sorted(had.keys() | new.files.keys()) if had.get(path) != new.files.get(path)]
    earlier = git.contents(workspace.root, (had[path] for path in changed if path in had)) if changed else {}
    hidden = git.ignored(workspace.root, changed)
    for path in changed:
        file = workspace.root / path
        if path in hidden or (path in new.files and file.resolve() != file):
            lines.append(f"--- {path} has changed, and is not shown: git ignores it, or it is a symlink")
            continue
        texts = [earlier.get(had.get(path, ""), b""), file.read_bytes() if path in new.files else b""]
        if any(b"\0" in data or len(data) > _LARGEST or redaction.is_a_key_file(data) for data in texts):
            lines.append(f"--- {path} has changed, and is not shown: it is large, not text, or holds a key")
            continue
        if path in had and had[path] not in earlier:
            lines.append(f"--- {path} was applied without being committed, so all of it is shown")
        old_lines, new_lines = (data.decode(errors="replace").splitlines() for data in texts)
        changes = list(_diff(path, old_lines, new_lines))
        lines += changes or [f"--- {path} has changed only in its line ends, or is empty"]
    return "\n".join(lines)
