"""The accounting's evidence, as the lines of a plan."""

from tpi import text
from tpi.formats.accounting import Evidence, Refusal, Usage

_MOST_PEOPLE = 8


def lines(evidence: Evidence) -> list[str]:
    days = evidence["seconds"] // 86_400
    period = text.count(days, "day") if days > 1 else text.duration(evidence["seconds"])
    if not evidence["jobs"]:
        return [f"no job in the {period} on record"]
    waiting = f", of which {evidence['waiting']:,} yet to start" if evidence["waiting"] else ""
    nodes = [usage for usage in evidence["usage"] if "nodes" in usage]
    people = [usage for usage in evidence["usage"] if "nodes" not in usage and (usage["jobs"] or usage["hours"])]
    people.sort(key=lambda usage: (usage["kind"], -usage["share"]))
    more = len(people) - _MOST_PEOPLE
    return [
        f"{_jobs(evidence['jobs'])} in the last {period}{waiting}",
        *map(_usage, nodes + people[:_MOST_PEOPLE]),
        *([f"{more} more teams and users are in --json"] if more > 0 else []),
        *(map(_refusal, evidence["refusals"]) if evidence["refusals"] else ["no job would have been refused"]),
    ]


def _jobs(count: int) -> str:
    return f"{count:,} job{'' if count == 1 else 's'}"


def _usage(usage: Usage) -> str:
    unit, share = usage["unit"], f"{usage['share']:.0%}"
    if usage["capacity"] is None:
        use = f"{usage['hours']:,.1f} {unit}-hours, {share} of everyone's, and at most {usage['peak']} at once"
    else:
        use = f"{share} busy, with at most {usage['peak']} of {text.count(usage['capacity'], unit)} in use"
    if waits := usage["waits"]:
        median, most, longest = (text.duration(wait) for wait in (waits["median"], waits["p95"], waits["longest"]))
        use += f"; {_jobs(usage['jobs'])} waited {median} (median), {most} (95%), {longest} (longest)"
    return f"{_subject(usage)}: {use}"


def _subject(usage: Usage) -> str:
    match usage["kind"]:
        case "cluster":
            return "all nodes"
        case "leaving":
            return f"{text.some(usage['nodes'], 3)}, to be removed"
        case kind:
            return f"{kind} {usage['name']}"


def _refusal(refusal: Refusal) -> str:
    jobs = f"{_jobs(refusal['jobs'])} of {text.some(refusal['users'], 3)}"
    which = "such as " if refusal["jobs"] > len(refusal["latest"]) else ""
    return f"{jobs} would have been {refusal['effect']}, {refusal['reason']}: {which}{', '.join(refusal['latest'])}"
