"""Parts of a job in words, for the terminal and the dashboard."""

from datetime import UTC, datetime
from typing import Any

from tpi import text

Job = dict[str, Any]


def local_time(moment: str | None) -> str | None:
    return moment and datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def duration(job: Job) -> str | None:
    if not job["started"] or (not job["ended"] and job["status"] not in ("Running", "Canceling")):
        return None
    end = datetime.fromisoformat(job["ended"]) if job["ended"] else datetime.now(UTC)
    minutes, seconds = divmod(max(0, round((end - datetime.fromisoformat(job["started"])).total_seconds())), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def amount(files: dict[str, int]) -> str:
    return f"{text.count(files['files'], 'file')} ({text.size(files['size'])})"


def written(summary: dict[str, Any]) -> str:
    """What a job wrote and did not save."""
    more = summary["files"] - len(summary["largest"])
    return f"{amount(summary)}: {', '.join(summary['largest'])}" + f" and {more:,} more" * bool(more)


def resources(job: Job) -> str | None:
    if not (taken := job["resources"]):
        return None
    gpus = text.count(taken["gpus"], "placeholder GPU" if job["placeholder_gpus"] and taken["gpus"] else "GPU")
    each = f"{gpus}, {text.count(taken['cpus'], 'CPU')}, {text.size(taken['memory_mb'] << 20)}"
    least, most = job.get("node_range") or (job["nodes"], job["nodes"])
    return each if most == 1 else f"{least}{f' to {most}' * (most > least)} nodes, each with {each}"


def values(job: Job) -> str:
    """Those of its point in a sweep."""
    return " ".join(f"{name}={value}" for name, value in (job["sweep"] or {}).get("values", {}).items())
