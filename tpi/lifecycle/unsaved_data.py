"""Naming the files that are only on a running cluster, and that a destroy would take."""

from tpi import text
from tpi.clusters import activity
from tpi.errors import TpiError
from tpi.formats.archive import UnsavedData, UnsavedFiles
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import HOLDINGS
from tpi.formats.wire import Empty
from tpi.jobs.descriptions import local_time


def describe(cluster: Descriptor) -> list[str]:
    """The lines of a warning, or none if the state volume has nothing of its own."""
    try:
        reply = activity.ask(cluster, HOLDINGS, Empty())
    except TpiError as error:
        return [f"Cannot tell what files are only on '{cluster.id}'. {error}"]
    lines = [line for name, data in reply["people"].items() for line in _describe_person(name, data)]
    if reply.get("strays"):
        lines.append(f"In no home or job: {text.some(reply['strays'], 10)}.")
    if not reply["whole"]:
        lines.append("There is more, which took too long to count.")
    if any("written" not in data for data in reply["people"].values()):
        lines.append("Any hidden files of homes, and what jobs wrote beside their outputs, which its tpi cannot list.")
    if not lines:
        return []
    heading = f"On '{cluster.id}', and nowhere else unless pulled:"
    backup = reply.get("backup")
    if backup and backup["last"]:
        heading = (
            f"On '{cluster.id}', and as of {local_time(backup['last'])} in a backup, which stays. "
            f"`tpi cluster backup {cluster.id}` saves what is newer:"
        )
    return [heading, *(f"  {line}" for line in lines)]


def _describe_person(name: str, data: UnsavedData) -> list[str]:
    lines, home, written = [], data.get("home"), data.get("written", {})
    things = [f"{text.size(data['home_size'])} in their home"] if home or data["home_size"] else []
    if data["jobs_with_outputs"]:
        things.append(f"the outputs of {text.count(data['jobs_with_outputs'], 'job')}")
    if things:
        lines.append(f"{name} has {' and '.join(things)}.")
    if home:
        lines.append(f"  ~: {_name_files(home)}")
    if written:
        size = text.size(sum(each["size"] for each in written.values()))
        lines.append(f"{name} has {size} that {text.count(len(written), 'job')} wrote and did not save as outputs.")
        largest = sorted(written, key=lambda job: written[job]["size"], reverse=True)
        lines += [f"  {job}: {_name_files(written[job])}" for job in largest[:5]]
        if len(largest) > 5:
            lines.append(f"  And {text.some(largest[5:])}.")
    return lines


def _name_files(summary: UnsavedFiles) -> str:
    names = [*summary["largest"], *summary["unreadable"]]
    more = summary["files"] - len(summary["largest"])
    return text.printable(", ".join(names)) + (f" and {more:,} more" if more else "")
