"""A plan as text, and as Markdown in which nothing that a user wrote can be markup."""

import re
from collections.abc import Iterator

from tpi import text
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.plan import evidence_text, preview
from tpi.plan.records import CHANGED, REFUSED, UNCHANGED, Entry, Plan, ResourceChange, TotalCost
from tpi.providers import pricing

MARK = "<!-- tpi plan -->"  # By which the workflow finds its comment again.

Sections = dict[str, list[str]]  # The items under each title. One that has none is not shown.


def _price(price: pricing.PriceJson | None) -> str:
    if not price:
        return "nothing"
    unrounded = price["per_month"] and price["per_month"] / HOURS_A_MONTH
    return str(pricing.Price(unrounded, price["basis"], price["per_tb_month"], tuple(price["unpriced"])))


def _total(total: TotalCost) -> str:
    if total["left_out"]:
        return f"at least {pricing.hourly_and_monthly(total['per_hour'])}" if total["per_hour"] else "unknown"
    return pricing.hourly_and_monthly(total["per_hour"]) if total["per_hour"] else "nothing"


def _cost(before: str, after: str) -> list[str]:
    return [f"{after}, as before"] if before == after else [f"before: {before}", f"after: {after}"]


def _stack_sections(entry: Entry) -> Sections:
    before, after = entry["cost"]["before"], entry["cost"]["after"]
    return {
        "Refused": entry["refused"],
        "Cost": _cost(_price(before), _price(after)) if before or after else [],
        "Settings": entry["settings"],
        "Effects": entry["effects"],
        "Data at risk": entry["data_at_risk"],
        "Jobs hit": [f"{job['id']} ({job['user']}) {job['effect']}" for job in entry["jobs"]],
        "Evidence": evidence_text.lines(entry["evidence"]) if entry["evidence"] else [],
        "Access": entry["access"],
        "Drift": entry["drift"],
        "Notes": entry["notes"],
        "Not known": entry["unknown"],
    }


def _workspace_sections(plan: Plan) -> Sections:
    before, after = plan["cost"]["before"], plan["cost"]["after"]
    cost = _cost(_total(before), _total(after)) if plan["stacks"] else []
    if cost and (left_out := after["left_out"]):
        cost.append(f"not counted in full, with only a reference price, a price by use or none: {text.some(left_out)}")
    return {
        "Refused": plan["refused"],
        "Policy": plan["policy"],
        "Program": plan["program"],
        "Workspace": cost,
        "Not known": plan["unknown"],
    }


def _resource_line(change: ResourceChange) -> str:
    line = f"{preview.SIGNS[change['operation']]} {change['type']} {change['name']}"
    return f"{line} [{', '.join(change['properties'])}]" if change["properties"] else line


def _diffs(entry: Entry) -> Iterator[tuple[str, str]]:
    """The title and the text of each."""
    if entry["node_configuration"]:
        yield "Node configuration", entry["node_configuration"]
    if resources := entry["resources"]:
        yield f"The engine's diff: {text.count(len(resources), 'resource')}", "\n".join(map(_resource_line, resources))


def _refusal_mark(entry: Entry) -> str:
    return " (refused)" if entry["status"] == REFUSED else ""


def _headline(plan: Plan) -> str:
    if plan["status"] == UNCHANGED:
        return "No changes."
    statuses, parts = [entry["status"] for entry in plan["stacks"]], []
    if CHANGED in statuses:
        parts.append(f"{text.count(statuses.count(CHANGED), 'stack')} to change")
    if REFUSED in statuses:
        parts.append(f"{text.count(statuses.count(REFUSED), 'stack')} refused")
    if plan["policy"]:
        parts.append("the policy changes")
    if plan["program"]:
        parts.append("the program changes")
    if plan["refused"]:
        parts.append("the whole is refused")
    return ", ".join(parts).capitalize() + "."


def _text_block(sections: Sections, indent: str) -> Iterator[str]:
    for title, items in sections.items():
        lines = [line for item in items for line in item.replace("\n", "\n  ").split("\n")]
        for index, line in enumerate(lines):
            yield f"{indent}{'' if index else title:<14}{line}"


def as_text(plan: Plan) -> str:
    lines = []
    for entry in plan["stacks"]:
        lines.append(f"{entry['id']}: {entry['summary']}{_refusal_mark(entry)}")
        lines += _text_block(_stack_sections(entry), "  ")
        for title, body in _diffs(entry):
            lines += [f"  {title}", *(f"    {line}" for line in body.expandtabs(4).split("\n"))]
        lines.append("")
    return text.printable("\n".join([*lines, *_text_block(_workspace_sections(plan), ""), _headline(plan)]))


def escape(line: str) -> str:
    """Text as one line that GitHub shows as it is: with no markup, link, mention, emoji, reference or formula."""
    shown = text.printable(line).replace("\n", " ").replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    shown = re.sub(r"([\\`*_\[\]|~!$#])", r"\\\1", shown)
    # A word joiner breaks up what no backslash escapes.
    shown = re.sub(r"(@|\\#(?=\d)|:(?=//|[\w+\\-]+:)|(?i:www)(?=\.))", "\\1\u2060", shown)
    return re.sub(r"^(\s*(?:\d+(?=[.)]))?)([-+=.)])", r"\1\\\2", shown.strip())


def _markdown_block(sections: Sections) -> Iterator[str]:
    for title, items in sections.items():
        if items:
            yield f"- **{title}**"
            yield from (f"  - {escape(item)}" for item in items)
    yield ""


def _folded_diff(title: str, body: str) -> list[str]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    code = [f"{fence}diff", text.printable(body.expandtabs(4)), fence]
    return [f"<details><summary>{title}</summary>", "", *code, "", "</details>", ""]


def as_markdown(plan: Plan) -> str:
    lines = [MARK, f"### tpi plan: {escape(_headline(plan))}", "", *_markdown_block(_workspace_sections(plan))]
    for entry in plan["stacks"]:
        lines += [f"#### {escape(entry['id'])}: {escape(entry['summary'])}{_refusal_mark(entry)}", ""]
        lines += _markdown_block(_stack_sections(entry))
        for title, body in _diffs(entry):
            lines += _folded_diff(title, body)
    return "\n".join(lines).rstrip()
