"""A plan as text, and as Markdown in which nothing that a user wrote can be markup."""

import re
from collections.abc import Iterator
from typing import Any

from tpi import text
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.plan import live
from tpi.plan.build import Plan
from tpi.plan.entries import CHANGED, REFUSED, UNCHANGED, Entry
from tpi.providers import pricing

MARK = "<!-- tpi plan -->"  # By which the workflow finds its comment again.

_TITLES = {
    "refused": "Refused",
    "cost": "Cost",
    "settings": "Settings",
    "effects": "Effects",
    "data_at_risk": "Data at risk",
    "jobs": "Jobs hit",
    "access": "Access",
    "drift": "Drift",
    "notes": "Notes",
    "unknown": "Not known",
}

Sections = list[tuple[str, list[str]]]


def _price(price: dict[str, Any] | None) -> str:
    if not price:
        return "nothing"
    exact = price["per_month"] and price["per_month"] / HOURS_A_MONTH
    return str(pricing.Price(exact, price["basis"], price["per_tb_month"]))


def _cost(before: str, after: str) -> list[str]:
    return [f"{after}, as before"] if before == after else [f"before: {before}", f"after: {after}"]


def _sections(entry: Entry) -> Sections:
    values = entry | {
        "cost": _cost(*map(_price, entry["cost"].values())) if any(entry["cost"].values()) else [],
        "jobs": [f"{job['id']} ({job['user']}) {job['effect']}" for job in entry["jobs"]],
    }
    return [(title, values[key]) for key, title in _TITLES.items() if values[key]]


def _folded(entry: Entry) -> Iterator[tuple[str, str]]:
    if entry["node_configuration"]:
        yield "Node configuration", entry["node_configuration"]
    if resources := entry["resources"]:
        yield f"The engine's diff: {text.count(len(resources), 'resource')}", "\n".join(map(live.line, resources))


def _total(total: dict[str, Any]) -> str:
    if total["left_out"]:
        return f"at least {pricing.hourly_and_monthly(total['per_hour'])}" if total["per_hour"] else "unknown"
    return pricing.hourly_and_monthly(total["per_hour"]) if total["per_hour"] else "nothing"


def _overall(plan: Plan) -> Sections:
    before, after = map(_total, plan["cost"].values())
    cost = _cost(before, after) if plan["stacks"] else []
    if cost and (left_out := plan["cost"]["after"]["left_out"]):
        cost.append(f"not counted, having only a reference price, a price by use or none: {text.some(left_out)}")
    sections = [
        ("Refused", plan["refused"]),
        ("Policy", plan["policy"]),
        ("Program", plan["program"]),
        ("Workspace", cost),
        ("Not known", plan["unknown"]),
    ]
    return [section for section in sections if section[1]]


def headline(plan: Plan) -> str:
    counts = {status: sum(entry["status"] == status for entry in plan["stacks"]) for status in (CHANGED, REFUSED)}
    if plan["status"] == UNCHANGED:
        return "No changes."
    parts = [f"{text.count(counts[CHANGED], 'stack')} to change"] * bool(counts[CHANGED])
    parts += [f"{text.count(counts[REFUSED], 'stack')} refused"] * bool(counts[REFUSED])
    parts += [f"the {key} changes" for key in ("policy", "program") if plan[key]] + ["the whole is refused"] * bool(
        plan["refused"]
    )
    return ", ".join(parts).capitalize() + "."


def as_text(plan: Plan) -> str:
    def block(sections: Sections, indent: str) -> Iterator[str]:
        for title, items in sections:
            for index, line in enumerate(line for item in items for line in item.replace("\n", "\n  ").split("\n")):
                yield f"{indent}{'' if index else title:<14}{line}"

    lines = []
    for entry in plan["stacks"]:
        refused = " (refused)" if entry["status"] == REFUSED else ""
        lines += [f"{entry['id']}: {entry['summary']}{refused}", *block(_sections(entry), "  ")]
        for title, body in _folded(entry):
            lines += [f"  {title}", *(f"    {line}" for line in body.expandtabs(4).split("\n"))]
        lines.append("")
    return text.printable("\n".join([*lines, *block(_overall(plan), ""), headline(plan)]))


def escape(words: str) -> str:
    """One line that GitHub shows as it is: with no markup, link, mention, emoji, reference or formula."""
    shown = text.printable(words).replace("\n", " ").replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    shown = re.sub(r"([\\`*_\[\]|~!$#])", r"\\\1", shown)
    shown = re.sub(
        r"(@|\\#(?=\d)|:(?=//|[\w+\\-]+:)|(?i:www)(?=\.))", "\\1\u2060", shown
    )  # A word joiner breaks these up.
    return re.sub(r"^(\s*(?:\d+(?=[.)]))?)([-+=.)])", r"\1\\\2", shown.strip())


def as_markdown(plan: Plan) -> str:
    def block(sections: Sections) -> Iterator[str]:
        for title, items in sections:
            yield f"- **{title}**"
            yield from (f"  - {escape(item)}" for item in items)
        yield ""

    lines = [MARK, f"### tpi plan: {escape(headline(plan))}", "", *block(_overall(plan))]
    for entry in plan["stacks"]:
        refused = " (refused)" * (entry["status"] == REFUSED)
        lines += [f"#### {escape(entry['id'])}: {escape(entry['summary'])}{refused}", "", *block(_sections(entry))]
        for title, body in _folded(entry):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
            lines += [
                f"<details><summary>{title}</summary>",
                "",
                f"{fence}diff",
                text.printable(body.expandtabs(4)),
                fence,
            ]
            lines += ["", "</details>", ""]
    return "\n".join(lines).rstrip()
