"""What `tpi init` adds for reviewers and coding agents. No file is overwritten."""

import importlib.metadata
import json
import re
from pathlib import Path
from typing import TypedDict

import tpi
from tpi.files import write_if_changed
from tpi.formats import parsing
from tpi.workspace import git
from tpi.workspace.folder import Workspace

_TEMPLATES = Path(__file__).with_name("templates")
_SKILL = Path(tpi.__file__).with_name("SKILL.md")


class _Commit(TypedDict):
    commit_id: str


class _DirectUrl(TypedDict, total=False):
    """Where pip got a package that was not from an index (PEP 610)."""

    url: str
    vcs_info: _Commit


def _requirement() -> str:
    """How to install this very tpi, if it came from a git URL."""
    try:
        recorded = importlib.metadata.distribution("tpi-clusters").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return ""
    source = parsing.loads(_DirectUrl, recorded or "{}", "tpi's direct_url.json")
    if "vcs_info" not in source or not source.get("url", "").startswith("https://"):
        return ""
    url = re.sub(r"//[^/]*@", "//", source["url"])
    return f"tpi-clusters[aws] @ git+{url}@{source['vcs_info']['commit_id']}"


def write(workspace: Workspace) -> list[str]:
    """Write the files that are missing. Gives what to tell the user."""
    top = git.top(workspace.root) or workspace.root
    folder = workspace.root.relative_to(top).as_posix()
    values = {
        "FOLDER": folder,
        "PATHS": "**" if folder == "." else re.sub(r"([*?+\[\]!])", r"\\\1", folder) + "/**",
        "BRANCH": git.branch(workspace.root) or "main",
        "REQUIREMENT": _requirement(),
    }
    files = {
        workspace.root / ".gitignore": "__pycache__/\n",
        workspace.root / ".agents/skills/tpi/SKILL.md": _SKILL.read_text(encoding="utf-8"),
    }
    for template in sorted(_TEMPLATES.glob("*.yml")):
        source = template.read_text(encoding="utf-8")
        files[top / ".github/workflows" / template.name] = re.sub(
            r"__([A-Z]+)__", lambda name: json.dumps(values[name[1]]), source
        )
    new = [path for path in files if not path.exists()]
    for path in new:
        write_if_changed(path, files[path])
    messages = []
    if new:
        messages.append(f"Wrote {', '.join(str(path.relative_to(top)) for path in new)}.")
    if any(path.name == "tpi.yml" for path in new):
        messages.append(f"tpi.yml applies what is merged into '{values['BRANCH']}'. Its top lists what to set first.")
    return messages
