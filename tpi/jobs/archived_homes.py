"""The homes that teardowns have archived, and what they left out."""

from typing import TypedDict

from tpi import text
from tpi.jobs import archives
from tpi.node.jobs.archive_excludes import CREDENTIAL
from tpi.workspace.folder import Workspace


class Home(TypedDict):
    """One person's home, as one cluster archived it."""

    cluster: str
    user: str
    archived: str | None
    file: str | None  # What `tpi storage cp` takes, or None if the home had nothing but `left_out`.
    files: int
    size: int
    left_out: dict[str, str]


def list_homes(workspace: Workspace, cluster_id: str | None, errors: list[str]) -> list[Home]:
    """The archived homes, newest first. An archive that cannot be read adds to `errors`."""
    clusters = (
        archived
        for archived in archives.archived_clusters(workspace, errors)
        if cluster_id in (None, archived.cluster.id)
    )
    homes = [home for archived in clusters for home in _homes_in(archived)]
    return sorted(homes, key=lambda home: home["archived"] or "", reverse=True)


def _homes_in(archived: archives.ArchivedCluster) -> list[Home]:
    assert archived.cluster.archive
    folder = f"{archived.cluster.archive['id']}:homes/{archived.cluster.uuid}"
    return [
        {
            "cluster": archived.cluster.id,
            "user": user,
            "archived": text.timestamp(home["at"]),
            "file": f"{folder}/{user}.tar" if home["files"] else None,
            "files": home["files"],
            "size": home["size"],
            "left_out": home["left_out"],
        }
        for user, home in archived.homes.items()
        if home["files"] or home["left_out"]
    ]


def name_left_out(left_out: dict[str, str], most: int = 10) -> str:
    """These paths for a message. Credentials come first, since nothing makes those again."""
    names = sorted(left_out, key=lambda name: (left_out[name] != CREDENTIAL, name.count("/"), name))
    return text.some((f"{name} ({left_out[name]})" for name in names), most)


def describe_teardown(archived: archives.ArchivedCluster) -> list[str]:
    """Lines that say which homes a teardown archived, and what it left out."""
    lines = []
    for home in _homes_in(archived):
        if home["file"]:
            lines.append(f"The home of {home['user']} is archived: `tpi storage cp {home['file']} .` fetches it.")
        if home["left_out"]:
            lines.append(f"Left out of the home of {home['user']}: {name_left_out(home['left_out'])}.")
    jobs = archived.teardown.get("left_out", {})
    lines += [f"Left out of the folder of {job}: {name_left_out(jobs[job])}." for job in list(jobs)[:5]]
    if len(jobs) > 5:
        lines.append(f"`tpi job pull ID --all` names what was left out of {text.count(len(jobs) - 5, 'other job')}.")
    return lines
