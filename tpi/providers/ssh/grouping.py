"""Putting each machine in a node group: the one that the stack file names, or else that of what it is found to be."""

from collections.abc import Iterable

from tpi import text
from tpi.errors import TRY_ANOTHER_TYPE, InstanceTypeUnavailable, TpiError
from tpi.formats.descriptor import Group
from tpi.providers.ssh.inventory import HostRecord
from tpi.providers.ssh.survey import Survey
from tpi.spec.catalog import InstanceType

_USUAL_COUNTS = (1, 2, 4, 8)


def as_worker(host: HostRecord, found: Survey, first_type: str) -> HostRecord:
    """The host with its hardware. A group that is found is named after its type, so no other machine changes that."""
    declared = InstanceType.parse(host.get("instance_type", first_type))
    try:
        return {**host, **found.worker(declared)}
    except InstanceTypeUnavailable as error:
        problem = str(error).replace(TRY_ANOTHER_TYPE, "")
        if "group" in host:
            raise TpiError(f"{problem}Correct groups.{host['group']}.instance_type, or the host's `group`.") from None
        if "instance_type" in host:
            raise
        actual = found.instance_type()
        if not actual or (actual.model == declared.gpu_model and actual.count not in _USUAL_COUNTS):
            raise InstanceTypeUnavailable(
                f"{problem}It may have lost a GPU, or have no driver to name them. If it is as it should be, "
                f"describe it in `groups` and give the host that `group`. {TRY_ANOTHER_TYPE}"
            ) from None
    return {**host, **found.worker(actual), "group": str(actual).lower(), "instance_type": str(actual)}


def require_first_group(workers: list[HostRecord], first_type: str) -> None:
    """Otherwise a wrong `instance_type` would pass unnoticed."""
    if all("group" in worker for worker in workers):
        lines = [_mismatch(worker, first_type) for worker in workers if _was_found(worker)]
        raise InstanceTypeUnavailable("\n".join(lines) + f" {TRY_ANOTHER_TYPE}")


def _mismatch(worker: HostRecord, first_type: str) -> str:
    gpus = f"{worker['gpus']} x {worker['gpu_name']}" if worker["gpus"] else "no GPU"
    return f"{worker['address']} is not {first_type}: it has {gpus}, and {text.count(worker['cpus'], 'CPU')}."


def is_found(group: str | None) -> bool:
    """No group of a stack file starts with a digit."""
    return bool(group and group[0].isdigit())


def _was_found(machine: HostRecord) -> bool:
    return is_found(machine.get("group"))


def found_groups(machines: Iterable[HostRecord]) -> dict[str, Group]:
    return {each["group"]: {"instance_type": each["instance_type"]} for each in machines if _was_found(each)}


def regrouped(machines: Iterable[HostRecord]) -> list[HostRecord]:
    """Those that are in a group which was found."""
    return list(filter(_was_found, machines))


def describe_found(machines: list[HostRecord]) -> list[str]:
    """A sentence for each such group, since a server that has lost all its GPUs looks like one that has none."""
    return [
        f"Found {group['instance_type']} on {text.some([m['address'] for m in machines if m.get('group') == name])}: "
        f"group '{name}', with no price. To set one, describe it in `groups` and give its hosts that `group`."
        for name, group in found_groups(machines).items()
    ]
