"""Reading and changing Slurm's accounts, associations, users and QOS. Only root on the login node does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tpi.node.slurm.slurmdbd import sacctmgr

Fields = dict[str, str]  # As sacctmgr shows them. One that is not set is left out.
Key = tuple[str, str, str]  # An association's account, user and partition. An account's own has only the first.

# All that would change what someone may run. Any other field may be set by hand.
_OF_ASSOCIATIONS = "Fairshare GrpTRES GrpJobs GrpSubmitJobs MaxJobs MaxSubmitJobs MaxTRES MaxWall QOS DefaultQOS"
_OF_QOS = "Flags GrpTRES GrpJobs MaxTRES MaxTRESPerUser MaxJobsPerUser MaxSubmitJobsPerUser MaxWall"
_OF_USERS = "DefaultAccount AdminLevel"
_NAMES_IN_A_LINE = 100  # sacctmgr reads lines of up to 4,096 bytes.


class Tables(NamedTuple):
    qos: dict[str, Fields]
    associations: dict[Key, Fields]
    users: dict[str, Fields]


def _show(entity: str, keys: str, fields: str, *conditions: str) -> Iterator[tuple[list[str], Fields]]:
    count = len(keys.split())
    columns = ",".join(f"{keys} {fields}".split())
    for line in sacctmgr("show", entity, *conditions, f"format={columns}", timeout=30).splitlines():
        cells = line.split("|")
        yield cells[:count], {name: value for name, value in zip(fields.split(), cells[count:], strict=False) if value}


def read(cluster: str) -> Tables:
    """But for root's own, to which no limit applies."""
    here = f"cluster={cluster}"
    associations = _show("association", "Account User Partition", _OF_ASSOCIATIONS, here, "WOPLimits")
    return Tables(
        {name: fields for (name,), fields in _show("qos", "Name", _OF_QOS)},
        {
            (account, user, partition): fields
            for (account, user, partition), fields in associations
            if (user or account) != "root"
        },
        {name: fields for (name,), fields in _show("user", "User", _OF_USERS, here) if name != "root"},
    )


def settings(wanted: Fields, found: Fields) -> str:
    """The options that turn the one into the other."""
    options = []
    for field in sorted(wanted.keys() | found.keys()):
        value, old = wanted.get(field, ""), found.get(field, "")
        if value == old:
            continue
        if "TRES" in field:  # Each resource in the list is set, or cleared, by itself.
            amounts = {item.partition("=")[0]: "-1" for item in old.split(",") if item}
            amounts |= dict(item.split("=") for item in value.split(",") if item)
            value = ",".join(f"{resource}={amount}" for resource, amount in amounts.items())
        elif not value:
            value = "''" if field == "QOS" else "-1"
        options.append(f"{field}={value}")
    return " ".join(options)


def merged(commands: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a command that has `{}` for a name, and a name: one line for all that differ only in the name."""
    names = defaultdict[str, list[str]](list)
    for command, name in commands:
        names[command].append(name)
    return [
        command.replace("{}", ",".join(those[start : start + _NAMES_IN_A_LINE]))
        for command, those in names.items()
        for start in range(0, len(those), _NAMES_IN_A_LINE)
    ]


def run(lines: list[str]) -> None:
    """All in one process. A line that fails does not keep the later ones from running."""
    if lines:
        sacctmgr("--quiet", stdin="".join(f"{line}\n" for line in lines), timeout=60 + len(lines))
