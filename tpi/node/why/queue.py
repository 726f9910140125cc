"""What keeps a job pending, and what would let it start.

Of others' jobs it tells only what `tpi cluster info` does: never the name of a plain Slurm job, or a title.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tpi import text
from tpi.errors import BadInput
from tpi.formats.descriptor import FIRST_GROUP, Descriptor, Limits
from tpi.formats.job_record import JobRecord, Needs, Resources
from tpi.formats.job_status import Job
from tpi.formats.status_verbs import NodeState
from tpi.formats.why import Finding
from tpi.node import slurm
from tpi.node.jobs import events
from tpi.node.jobs.records import JOB_ID
from tpi.node.slurm import Queued, nodes, priorities, resources, teams, whole_queue
from tpi.node.why.evidence import finding

# Slurm is told that a job with no limit takes this long at least, so a later estimate only means "some day".
_UNKNOWN_AFTER = (priorities.LEASE - 2 * 24 * 60) * 60
_MOST_NAMED = 4
_RAISE = "An operator can raise `limits` in the stack file."


@dataclass
class Snapshot:
    """The cluster at one moment."""

    cluster: Descriptor
    jobs: list[Queued]  # Everyone's that have not ended.
    sizes: whole_queue.Sizes
    states: dict[str, NodeState]
    free: dict[str, Resources]  # By node, in service or not.
    now: float

    def of_group(self, group: str) -> "Snapshot":
        """Without the other groups' nodes, and the jobs that wait only for those."""
        others = {node.name for node in self.cluster.workers if (node.group or FIRST_GROUP) != group}
        elsewhere = {slurm_id for slurm_id, size in self.sizes.items() if group not in size.get("groups", [group])}
        states = {name: state for name, state in self.states.items() if name not in others}
        return replace(self, jobs=[job for job in self.jobs if job.slurm_id not in elsewhere], states=states)


def snapshot(cluster: Descriptor, now: float) -> Snapshot:
    jobs, sizes = whole_queue.with_sizes()
    columns = "--Format=NodeList:|,CPUsState:|,AllocMem:|,GresUsed:|"
    rows = slurm.call("sinfo", "--noheader", "--Node", f"--partition={priorities.PLAIN}", columns, timeout=8)
    free = {}
    for name, cpus, memory, gres in re.findall(r"^(\S+?) *\| *(\d+)/.*?\| *(\d+) *\| *(.*?) *\|", rows, re.M):
        if node := cluster.find_node(name):
            gpus = sum(map(int, re.findall(r"gpu(?::[^:]+)?:(\d+)(?=[(,]|$)", gres)))
            left = node.gpus - gpus, node.cpus - int(cpus), node.memory_mb - int(memory)
            free[name] = Resources(gpus=left[0], cpus=left[1], memory_mb=left[2])
    return Snapshot(cluster, [job for job in jobs if job.state not in slurm.ENDED], sizes, nodes.states(), free, now)


def is_out_of_service(state: NodeState) -> bool:
    return state["drained"] or state["state"] in ("down", "fail") or not (state["responding"] or state["asleep"])


def out_of_service(states: dict[str, NodeState], names: list[str]) -> Iterator[Finding]:
    """One for each reason for which some of these nodes are."""
    by_reason: dict[str, list[str]] = {}
    for name in names:
        if name in states and is_out_of_service(state := states[name]):
            how = "drained" if state["drained"] else "down"
            by_reason.setdefault(f"{how} now" + (f": {state['reason']}" if state["reason"] else ""), []).append(name)
    for reason, those in list(by_reason.items())[:_MOST_NAMED]:
        advice = f"An operator brings it back with `tpi cluster resume {those[0]}`, or replaces it."
        if "health: " in reason:
            advice = f"{those[0]} comes back by itself once it passes its health checks. `tpi doctor` shows them."
        yield finding("node", f"{text.some(those)} {'is' if len(those) == 1 else 'are'} {reason.rstrip('.')}.", advice)


def awaiting(job: Job, awaited: list[Job]) -> list[Finding]:
    """For a job that has `after` or `inputs`."""
    names = text.some((f"{each['id']} ({each['status']})" for each in awaited), _MOST_NAMED)
    advice = f"`tpi job why {awaited[0]['id']}` explains that one."
    if not job.get("inputs"):  # A rerun keeps those, and so waits too.
        advice += f" `tpi job rerun {job['id']}` would not wait for it."
    return [finding("after", f"It waits for {names} to complete.", advice)]


def staging(job: Job) -> list[Finding]:
    """For a job that Slurm holds until it has its files from other jobs. Releasing it by hand would fail it."""
    what = f"a copy of what {job['resumes']} wrote" if job.get("resumes") else "its inputs"
    return [finding("staging", f"It is getting {what}, and holds no GPU meanwhile.", "It joins the queue by itself.")]


class Wait:
    """A job that is pending in Slurm's queue."""

    def __init__(self, job: Job, pushed: JobRecord, own: Queued, seen: Snapshot) -> None:
        self._group = pushed["plan"].get("group", FIRST_GROUP)
        seen = seen.of_group(self._group)
        self._job, self._pushed, self._own, self._seen = job, pushed, own, seen
        self._id, self._nodes = job["id"], pushed["plan"]["nodes"][0]
        self._limits: Limits = seen.cluster.scheduling.get("limits", {}).get(job["user"], {})
        self._usable = [name for name, state in seen.states.items() if not is_out_of_service(state)]
        self._running = [each for each in seen.jobs if each.state != "PENDING" and each is not own]
        places = priorities.places(seen.jobs)
        queue = priorities.in_order(seen.jobs)
        self._ahead = queue[: places.get(own.slurm_id, 1) - 1]
        # A job that is pushed now goes behind these.
        self._rivals = [each for each in queue if each is not own and _priority(each) >= _priority(own)]

    def findings(self) -> list[Finding]:
        """The first is the answer."""
        own, reason = self._own, self._own.reason
        if own.state == "CONFIGURING":
            waking = text.some(slurm.hosts(own.nodes))
            return [finding("waking", f"It has its nodes, and waits for {waking} to wake.", "It starts by itself.")]
        if reason.startswith("BeginTime"):
            pause = f"It pauses for another {text.duration(max(1, own.started - self._seen.now))}"
            advice = f"It tries again by itself. If that is of no use, `tpi job cancel {self._id}`."
            return [finding("pause", f"{pause}, since its last attempts were short.", advice)]
        if reason.startswith("JobHeld"):
            who = "An admin" if "Admin" in reason else "On the login node, you"
            return [finding("held", "It is held in Slurm.", f"{who} can run `scontrol release {own.slurm_id}`.")]
        if reason.startswith(("Dependency", "PartitionDown", "Invalid")):
            return [finding("paused", self._plain_reason(), "It starts by itself after that.")]
        if over := list(self._over_limits()):  # Slurm says so only once nothing else holds the job up.
            return over
        if reason.startswith(priorities.OVER_A_LIMIT):
            return [finding("limit", self._plain_reason(), _RAISE)]
        return list(self._for_room())

    def _plain_reason(self) -> str:
        return events.sentence(f"it is {self._job['reason'] or 'waiting for the scheduler'}")

    def _over_limits(self) -> Iterator[Finding]:
        holders = [each for each in self._running if self._gpus(each)]
        own = [each for each in holders if each.user == self._job["user"]]
        yield from self._over_limit(self._limits.get("gpus"), own, "your other jobs", "your limit")
        if team := self._seen.cluster.scheduling.get("teams", {}).get(name := self._own.account):
            its = [each for each in holders if each.account == name]
            yield from self._over_limit(team.get("gpus"), its, f"other jobs of the team {name}", "the team's limit")

    def _over_limit(self, limit: int | None, holders: list[Queued], whose: str, which: str) -> Iterator[Finding]:
        needs, held = self._pushed["resources"]["gpus"] * self._nodes, sum(map(self._gpus, holders))
        if limit is None or not needs:
            return
        said = f"It needs {text.count(needs, 'GPU')}, and"
        if needs > limit:
            advice = f"It cannot start, so `tpi job cancel {self._id}`. {_RAISE}"
            yield finding("limit", f"{said} {which} has become {limit}.", advice)
        elif needs + held > limit:
            advice = f"It goes on once enough of those have ended. {_RAISE}"
            yield finding("limit", f"{said} {whose} hold {held} of {which} of {limit}: {self._named(holders)}.", advice)

    def _fair_share(self) -> Iterator[Finding]:
        if later := priorities.overtakers(self._seen.jobs).get(self._own.slurm_id):
            names = text.some(dict.fromkeys(map(self._share_holder, later)), _MOST_NAMED)
            said = f"Later jobs of {names} go first, since they have used less of their fair share."
            yield finding("share", said, "`sshare --all` on the login node shows everyone's use.")

    def _share_holder(self, job: Queued) -> str:
        team = teams.from_account(job.account)
        return f"the team {team}" if team and job.account != self._own.account else job.user

    def _for_room(self) -> Iterator[Finding]:
        seen, wanted = self._seen, self._pushed["resources"]
        broken = list(out_of_service(seen.states, list(seen.states)))
        if len(self._usable) < self._nodes:
            whose = f"the {len(seen.states)} in group '{self._group}'"
            serving = f"{len(self._usable)} of " + (
                whose if seen.cluster.groups else f"the cluster's {len(seen.states)}"
            )
            yield finding("nodes", f"It needs {text.count(self._nodes, 'node')}, and {serving} are in service.")
            yield from broken
            yield from self._smaller()
            return
        fits = len(self._with_room(wanted)) >= self._nodes
        if fits and not self._ahead:
            asleep = [name for name in self._with_room(wanted) if seen.states[name]["asleep"]]
            said = f"There is room for it on {text.some(asleep)}, which must wake first." if asleep else None
            yield finding("scheduler", said or self._plain_reason(), "It should start by itself shortly.")
            return
        if fits:
            yield finding("behind", f"There is room for it, but that is kept for {self._those_ahead()}.")
        else:
            yield finding("resources", self._shortage())
            if holders := sorted(self._in_its_group(), key=self._gpus, reverse=True):
                yield finding("holders", f"Running now: {self._named(holders)}.")
            if self._ahead:
                yield finding("behind", f"It is behind {self._those_ahead()}.")
        yield from self._fair_share()
        yield self._estimate()
        yield from broken
        yield from self._shorter() if fits else self._smaller()
        yield from self._higher(fits)

    def _in_its_group(self) -> list[Queued]:
        """The jobs that run there."""
        if not self._seen.cluster.groups:
            return self._running
        return [each for each in self._running if self._seen.states.keys() & slurm.hosts(each.nodes)]

    def _with_room(self, wanted: Resources) -> list[str]:
        return [
            name
            for name in self._usable
            if (free := self._seen.free.get(name))
            and free["gpus"] >= wanted["gpus"]
            and free["cpus"] >= wanted["cpus"]
            and free["memory_mb"] >= wanted["memory_mb"]
        ]

    def _shortage(self) -> str:
        wanted, fitting = self._pushed["resources"], len(self._with_room(self._pushed["resources"]))
        where = f" in group '{self._group}'" if self._seen.cluster.groups else ""
        if self._nodes > 1:
            return (
                f"It needs {self._nodes} nodes{where} with {_amounts(wanted)} free, "
                f"and {fitting or 'none'} of them have that."
            )
        free = [self._seen.free[name] for name in self._usable if name in self._seen.free]
        most = max(free, key=lambda each: (min(each["gpus"], wanted["gpus"]), each["cpus"]), default=None)
        return f"It needs {_amounts(wanted)}{where}, and " + (
            f"the freest node has {_amounts(most)}." if most else "no node has."
        )

    def _gpus(self, job: Queued) -> int:
        return self._seen.sizes[job.slurm_id]["gpus"] if job.slurm_id in self._seen.sizes else 0

    def _named(self, jobs: list[Queued]) -> str:
        def named(job: Queued) -> str:
            name = job.name if JOB_ID.fullmatch(job.name) else f"slurm-{job.slurm_id}"
            facts = ["yours" if job.user == self._job["user"] else job.user, text.count(self._gpus(job), "GPU")]
            if job.state == "RUNNING" and job.started:
                facts.append(f"for {text.duration(max(0, self._seen.now - job.started))}")
            return f"{name} ({', '.join(facts)})"

        return text.some(map(named, jobs), _MOST_NAMED)

    def _those_ahead(self) -> str:
        return f"{text.count(len(self._ahead), 'job')} in the queue: {self._named(self._ahead)}"

    def _estimate(self) -> Finding:
        wait = self._own.started - self._seen.now
        if not self._own.started or wait <= 0:
            return finding("estimate", "Slurm has no estimate of its start yet.")
        if wait >= _UNKNOWN_AFTER:
            return finding("estimate", "Slurm cannot tell when it starts, since jobs before it have no time limit.")
        return finding("estimate", f"Slurm expects it to start within {text.duration(wait)}, going by time limits.")

    def _again(self, flags: str) -> str:
        resume = " --resume" if "resumes" in self._pushed else ""
        return f"`tpi job cancel {self._id}` and `tpi job rerun {self._id} {flags}{resume}`"

    def _smaller(self) -> Iterator[Finding]:
        """The most that it could have at once. Nothing can be promised while others wait too."""
        pushed = self._pushed
        if self._rivals or pushed["spec"]["roles"] or "sweep" in pushed:
            return
        if fitting := len(self._with_room(pushed["resources"])):
            said = f"There is room for it on {text.count(fitting, 'node')} now."
            yield finding("smaller", said, f"{self._again(f'--nodes {fitting}')} would start at once.")
            return
        for gpus in range(pushed["resources"]["gpus"] - 1, 0, -1):
            needs: Needs = {**pushed["needs"], "gpus": gpus}
            try:
                placed = resources.place(pushed["spec"], needs, self._seen.cluster, self._job["user"])
            except BadInput:  # Its scratch would not fit, say.
                return
            if placed["plan"]["group"] == self._group and len(self._with_room(placed["resources"])) >= self._nodes:
                said = f"{text.count(gpus, 'GPU')} {'is' if gpus == 1 else 'are'} free now"
                said += f" on each of {self._nodes} nodes." if self._nodes > 1 else "."
                yield finding("smaller", said, f"{self._again(f'--gpus {gpus}')} would start at once.")
                return

    def _shorter(self) -> Iterator[Finding]:
        """A job passes those before it if it ends before they are due."""
        if not all(each.started for each in self._rivals):
            return
        gap = min((each.started for each in self._rivals), default=0) - self._seen.now
        minutes = int(min(gap, _UNKNOWN_AFTER) // 60) - priorities.minutes(0) - 2  # Slurm plans in whole minutes.
        if minutes > 0 and (self._job["time_limit"] or float("inf")) > minutes * 60:
            if gap >= _UNKNOWN_AFTER:
                said, limit = "A job that has a time limit would pass them.", "TIME"
            else:
                limit = text.duration(minutes * 60)
                said = f"A job that ends within {limit} would pass them."
            yield finding("shorter", said, f"{self._again(f'--time-limit {limit}')} would start at once.")

    def _higher(self, fits: bool) -> Iterator[Finding]:
        highest, own = self._limits.get("priority", priorities.PRIORITIES[-1]), _priority(self._own)
        if self._ahead and (needed := max(map(_priority, self._ahead)) + 1) <= highest:
            does = "starts it at once" if fits else "puts it first"
            advice = f"If it is more urgent than those, `tpi job edit {self._id} --priority {needed}` {does}."
            yield finding("priority", f"Its priority is {own}, and you may use up to {highest}.", advice)
        elif self._seen.cluster.scheduling.get("preemption") and not self._ahead:
            yielding = [
                each for each in self._in_its_group() if priorities.PARTITIONS.get(each.partition, (0, False))[1]
            ]
            if own < (needed := max(map(_priority, yielding), default=0) + 1) <= highest:
                advice = f"With `tpi job edit {self._id} --priority {needed}` it may stop them to make room."
                yield finding("priority", f"{text.count(len(yielding), 'running job')} can be preempted.", advice)


def _priority(job: Queued) -> int:
    return priorities.priority_of(job.partition)


def _amounts(amounts: Resources) -> str:
    memory = text.size(max(0, amounts["memory_mb"]) << 20)
    return f"{text.count(amounts['gpus'], 'GPU')}, {text.count(amounts['cpus'], 'core')} and {memory}"
