"""What a job takes of a cluster, or why it can never run there."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from tpi import text
from tpi.errors import BadInput
from tpi.formats import image_reference
from tpi.formats.descriptor import Descriptor, Limits, NodeGroup
from tpi.formats.job_record import Needs, Placement, Plan, Rank, Resources, RoleNeeds, Settings, Volume
from tpi.node.slurm import core_layouts, group_choice, priorities, teams

_Amount = Literal["gpus", "cpus", "memory_mb"]
_AMOUNTS: tuple[_Amount, ...] = ("gpus", "cpus", "memory_mb")
_ELSEWHERE = "Ask for less, or push to another cluster."


class _Fit(NamedTuple):
    group: str
    resources: Resources
    nodes: list[int]
    ranks: list[list[Rank]] | None


def place(spec: Settings, needs: Needs, cluster: Descriptor, user: str) -> Placement:
    """Work out what a job gets of the cluster. Raises BadInput if it could never run there."""
    group, resources, nodes, ranks = _first_fit(spec, needs, cluster)
    limits = cluster.scheduling.get("limits", {}).get(user, {})
    plan: Plan = {
        "nodes": nodes,
        "group": group,
        "ranks": ranks,
        "priority": spec["priority"] or min(priorities.DEFAULT_PRIORITY, _highest_priority(limits)),
        "time_limit": needs["time_limit"],
        "image": spec["image"] and image_reference.resolve(spec["image"], cluster.images),
        "volumes": [_volume(entry, cluster) for entry in spec["volumes"]],
        "scratch_mb": needs["scratch_mb"],
    }
    _apply_limits(limits, plan, resources["gpus"], cluster.id)
    teams.apply_limit(cluster, user, spec.get("team"), plan, resources["gpus"])
    return {"resources": resources, "plan": plan}


def _first_fit(spec: Settings, needs: Needs, cluster: Descriptor) -> _Fit:
    """If it fits no group, the error is that of the one with the largest nodes."""
    groups, refusals = group_choice.candidates(spec, needs, cluster), {}
    for group in groups:
        try:
            return _fit(spec, needs, group, group_choice.describe(group, cluster))
        except BadInput as error:
            refusals[group.name] = error
    largest = max(groups, key=group_choice.size)
    raise BadInput(f"{refusals[largest.name]}{group_choice.listed(cluster)}")


def _fit(spec: Settings, needs: Needs, group: NodeGroup, shape: str) -> _Fit:
    workers = group.workers
    node = Resources(
        gpus=min(worker.gpus for worker in workers),
        cpus=min(worker.cpus for worker in workers),
        memory_mb=min(worker.memory_mb for worker in workers),
    )
    least, most = needs["nodes"] or [min(spec["replicas"] or 1, len(workers))] * 2
    if least > len(workers):
        raise BadInput(f"nodes = {spec['nodes']}: {shape} has only {text.count(len(workers), 'worker')}. {_ELSEWHERE}")
    ranks = None
    if needs["roles"]:
        ranks = _pack(needs["roles"], node, range(least, (most if needs["nodes"] else len(workers)) + 1), shape)
        totals = [_total(on_node) for on_node in ranks]
        resources = _from_amounts(lambda key: max(total[key] for total in totals))
        least = most = len(ranks)
    else:
        resources = _share(needs, node, shape)
    if (scratch := sum(needs["scratch_mb"].values())) >= resources["memory_mb"]:
        has = text.size(resources["memory_mb"] << 20)
        raise BadInput(f"scratch: {text.size(scratch << 20)} would take all of the job's memory, which is {has}.")
    return _Fit(group.name, resources, [least, min(most, len(workers))], ranks)


def _from_amounts(amount: Callable[[_Amount], int]) -> Resources:
    return {"gpus": amount("gpus"), "cpus": amount("cpus"), "memory_mb": amount("memory_mb")}


def _total(parts: Sequence[Resources]) -> Resources:
    return _from_amounts(lambda key: sum(part[key] for part in parts))


def _share(needs: Needs | RoleNeeds, node: Resources, shape: str, under: str = "") -> Resources:
    """What is taken of a node. GPUs default to all of them; cores and memory, to the same share of the node."""
    for key in _AMOUNTS:
        if (needs[key] or 0) > node[key]:
            asked, had = (text.size(n << 20) if key == "memory_mb" else n for n in (needs[key] or 0, node[key]))
            name = under + key.removesuffix("_mb")
            raise BadInput(f"{name} = {asked}: a node of {shape} has only {had}. {_ELSEWHERE}")
    gpus = node["gpus"] if needs["gpus"] is None else needs["gpus"]
    cpus = needs["cpus"] or (max(1, node["cpus"] * gpus // node["gpus"]) if node["gpus"] else node["cpus"])
    memory_mb = needs["memory_mb"] or node["memory_mb"] * cpus // node["cpus"]
    return {
        "gpus": gpus,
        "cpus": needs["cpus"] or core_layouts.in_whole_cores(cpus, node["cpus"]),
        "memory_mb": memory_mb,
    }


def _pack(roles: list[RoleNeeds], node: Resources, counts: range, shape: str) -> list[list[Rank]]:
    """Each node's ranks, on the fewest nodes that they fit. The largest go first, each to the emptiest node."""
    ranks: list[Rank] = []
    for role in roles:
        needs = role.copy()
        if not role["cpus"] and not role["gpus"]:
            needs["cpus"] = 1
        size = _share(needs, node, shape, f"roles.{role['role']}.")
        ranks += [{"rank": len(ranks) + index, "role": role["role"], **size} for index in range(role["count"])]
    if len(ranks) < counts[0]:
        raise BadInput(f"nodes = {counts[0]}: the roles have only {text.count(len(ranks), 'rank')}.")

    def fullness(amounts: Resources) -> float:
        return max(amounts[key] / (node[key] or 1) for key in _AMOUNTS)

    needed = fullness(_total(ranks))
    for count in (count for count in counts if count >= needed):
        placed: list[list[Rank]] = [[] for _ in range(count)]
        used = [_total([]) for _ in range(count)]
        for rank in [ranks[0], *sorted(ranks[1:], key=fullness, reverse=True)]:
            room = [i for i in range(count) if all(used[i][key] + rank[key] <= node[key] for key in _AMOUNTS)]
            if not room:
                break
            index = min(room, key=lambda i: (fullness(used[i]), len(placed[i])))
            placed[index].append(rank)
            used[index] = _total([used[index], rank])
        else:
            return [sorted(on_node, key=lambda rank: rank["rank"]) for on_node in placed]
    raise BadInput(f"roles: {len(ranks)} ranks do not fit on {text.count(counts[-1], 'node')} of {shape}. {_ELSEWHERE}")


def _volume(entry: str, cluster: Descriptor) -> Volume:
    source, path, *mode = entry.split(":")
    storage, _, folder = source.partition("/")
    mounts = {mount["id"]: mount for mount in cluster.mounts}
    if storage not in mounts:
        advice = text.suggest(storage, mounts) or f" See `tpi cluster attach {cluster.id} {storage}`."
        raise BadInput(f"volumes: '{storage}' is not attached to cluster '{cluster.id}'.{advice}")
    return {"mount": mounts[storage]["path"], "folder": folder, "path": path, "read_only": bool(mode)}


def _highest_priority(limits: Limits) -> int:
    return limits.get("priority", priorities.PRIORITIES[-1])


def _apply_limits(limits: Limits, plan: Plan, gpus: int, cluster: str) -> None:
    """Refuse a plan beyond the user's limits, and fit to them what it leaves open. Slurm enforces them too."""
    yours, (least, most) = f"your limit on cluster '{cluster}' is", plan["nodes"]
    highest, longest = _highest_priority(limits), limits.get("time")
    if plan["priority"] > highest:
        raise BadInput(f"priority = {plan['priority']}: {yours} {highest}.")
    if longest and plan["time_limit"] and plan["time_limit"] > longest:
        raise BadInput(f"time_limit = {text.duration(plan['time_limit'])}: {yours} {text.duration(longest)}.")
    if gpus and "gpus" in limits:
        if gpus * least > limits["gpus"]:
            raise BadInput(
                f"The job takes {text.count(gpus * least, 'GPU')}, and {yours} {limits['gpus']}. Set `gpus`."
            )
        plan["nodes"] = [least, min(most, limits["gpus"] // gpus)]
    plan["time_limit"] = plan["time_limit"] or longest
