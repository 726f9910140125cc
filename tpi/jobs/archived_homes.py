"""The homes that teardowns have archived, and what they left out."""

from typing import Any

from tpi import text
from tpi.jobs import archives
from tpi.node.jobs.archive_excludes import CREDENTIAL
from tpi.workspace.folder import Workspace

Home = dict[str, Any]


def list_homes(workspace: Workspace, cluster_id: str | None, troubles: list[str]) -> list[Home]:
    """Newest first. `file` is what `tpi storage cp` takes, or None if the home had nothing else than `left_out`."""
    shelves = (shelf for shelf in archives.shelves(workspace, troubles) if cluster_id in (None, shelf.cluster.id))
    return sorted((home for shelf in shelves for home in _on(shelf)), key=lambda home: home["archived"], reverse=True)


def _on(shelf: archives.Shelf) -> list[Home]:
    assert shelf.cluster.archive
    folder = f"{shelf.cluster.archive['id']}:homes/{shelf.cluster.uuid}"
    return [
        {
            "cluster": shelf.cluster.id,
            "user": user,
            "archived": text.timestamp(home["at"]),
            "file": f"{folder}/{user}.tar" if home["files"] else None,
            **{key: home[key] for key in ("files", "size", "left_out")},
        }
        for user, home in shelf.homes.items()
        if home["files"] or home["left_out"]
    ]


def name_left_out(left_out: dict[str, str], most: int = 10) -> str:
    """Credentials first, since nothing makes those again."""
    names = sorted(left_out, key=lambda name: (left_out[name] != CREDENTIAL, name.count("/"), name))
    return text.some((f"{name} ({left_out[name]})" for name in names), most)


def describe_teardown(shelf: archives.Shelf) -> list[str]:
    lines = []
    for home in _on(shelf):
        if home["file"]:
            lines.append(f"The home of {home['user']} is archived: `tpi storage cp {home['file']} .` fetches it.")
        if home["left_out"]:
            lines.append(f"Left out of the home of {home['user']}: {name_left_out(home['left_out'])}.")
    jobs = shelf.teardown.get("left_out", {})
    lines += [f"Left out of the folder of {job}: {name_left_out(jobs[job])}." for job in list(jobs)[:5]]
    if len(jobs) > 5:
        lines.append(f"`tpi job pull ID --all` names what was left out of {text.count(len(jobs) - 5, 'other job')}.")
    return lines
