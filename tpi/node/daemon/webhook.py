"""Telling the cluster's webhook of finished jobs, drained nodes and backups, in the form that Slack takes.

A message has only what any user of the cluster may see. One that could not be delivered is sent again.
"""

import contextlib
import json
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from datetime import datetime
from typing import Any

from tpi import __version__, text
from tpi.files import read_json, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.backup import status as backups
from tpi.node.daemon import activity, idle
from tpi.node.jobs import maintenance, records, team_jobs
from tpi.node.jobs.records import CANCELING, FINAL, PENDING
from tpi.node.slurm import ledger
from tpi.node.system import machine_env

FORMAT = 1
EVERY = 2  # Slack takes a message a second.
_NODES_EVERY = 5
_MOST_LINES = 20
_LONGEST_PAUSE = 300
_CATCHES_UP_WITHIN = 3600
_ROUTINE = ("tpi:update", "tpi:repair", "tpi:behind")


def escaped(words: str) -> str:
    """Slack would take <…> for a link or a mention."""
    return text.printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def post(url: str, lines: list[str]) -> None:
    """Raises OSError. Only a redirect that keeps the message is of use, and none does."""
    proxies = {
        name[:-6].lower(): value for name, value in machine_env.variables().items() if name.lower().endswith("_proxy")
    }
    if urllib.request.proxy_bypass_environment(urllib.parse.urlsplit(url).netloc, proxies):  # type: ignore[attr-defined]
        proxies = {}
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(proxies),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
    ):
        opener.add_handler(handler)
    headers = {"Content-Type": "application/json", "User-Agent": f"tpi/{__version__}"}
    body = json.dumps({"text": "\n".join(map(escaped, lines))}).encode()
    opener.open(urllib.request.Request(url, body, headers), timeout=10).close()


def _of_job(cluster: str, entry: dict[str, Any]) -> str | None:
    """None while another attempt is to follow, and nothing if one has: its end is in the ledger too."""
    status, began = team_jobs.final_status(entry), entry["started"]
    # The reply is the user's to shape, so nothing of it is passed on as it is.
    with contextlib.suppress(KeyError, TypeError, ValueError):
        job = maintenance.as_user(entry["user"], "info", id=entry["name"])["job"]
        if job["slurm_id"] not in (None, entry["slurm_id"]):
            return ""
        if job["status"] in (PENDING, CANCELING):
            return None
        status = job["status"] if job["status"] in FINAL else status
        began = job["started"] and datetime.fromisoformat(job["started"]).timestamp()
    took = f" after {text.duration(max(0, entry['ended'] - began))}" if began else ""
    return f"Job {entry['name']} of {entry['user']} on {cluster}: {status}{took}."


def _out_of_service(before: dict[str, str]) -> dict[str, str]:
    """An update or a repair is no news."""
    out = {name: node.reason for name, node in idle.workers().items() if node.flags & {"DRAIN", "DOWN"}}
    reasons = {
        name: before.get(name) if why.startswith(_ROUTINE) else why or "no reason given" for name, why in out.items()
    }
    return {name: why for name, why in reasons.items() if why}


def _of_backups(cluster: Descriptor, before: str | None) -> tuple[str | None, str | None]:
    """The news, if any, and how they stand. A cluster that has been off gets time to catch up."""
    if not (shown := backups.summary(cluster)):
        return None, None
    now = "failed" if shown["error"] else "overdue" if shown["overdue"] else None
    if now == before or (now == "overdue" and time.time() < activity.booted() + _CATCHES_UP_WITHIN):
        return None, before
    return f"The backup of {cluster.id} {backups.trouble(shown) or 'works again'}.", now


class Announcer:
    def __init__(self) -> None:
        self._lock, self._failures, self._nodes_due = threading.Lock(), 0, 0.0
        self._state: dict[str, Any] = {}  # Also here, so that a full disk has nothing said twice.

    def look(self, cluster: Descriptor) -> float:
        with self._lock:
            if url := (read_json(layout.WEBHOOK) or {}).get("url"):
                self._announce(cluster, url)
            else:
                self._state = {}
                layout.ANNOUNCED.unlink(missing_ok=True)
            return float(min(_LONGEST_PAUSE, EVERY << min(self._failures, 9)))

    def _of_nodes(self, cluster: str, before: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """A cluster that is stopping loses its workers on purpose."""
        nodes = before
        if (time.monotonic() >= self._nodes_due or self._failures) and not layout.CLOSING.exists():
            self._nodes_due = time.monotonic() + _NODES_EVERY
            with contextlib.suppress(slurm.SlurmError):
                nodes = _out_of_service(before)
        lines = [
            f"Node {name} of {cluster} is "
            + (f"out of service: {nodes[name].rstrip('.')}." if name in nodes else "back in service.")
            for name in before | nodes
            if before.get(name) != nodes.get(name)
        ]
        more = [f"{text.count(len(lines) - _MOST_LINES, 'more node')} changed."] * (len(lines) > _MOST_LINES)
        return lines[:_MOST_LINES] + more, nodes

    def _announce(self, cluster: Descriptor, url: str) -> None:
        if not self._state:
            self._state = {"format": FORMAT, "ledger": ledger.size(), "nodes": {}, "undecided": [], "error": None}
            with contextlib.suppress(ValueError):
                self._state |= read_json(layout.ANNOUNCED) or {}
        state, ended = dict(self._state), ledger.after(self._state["ledger"], _MOST_LINES)
        lines, nodes = self._of_nodes(cluster.id, state["nodes"])
        news, backup = _of_backups(cluster, state.get("backup"))
        jobs = [*state["undecided"], *(entry for entry, _ in ended if records.JOB_ID.fullmatch(entry["name"]))]
        said = [_of_job(cluster.id, entry) for entry in jobs]
        if lines := lines + list(filter(None, [news, *said])):
            state["error"] = self._send(url, lines)
        if not lines or not self._failures:
            state |= {"ledger": ended[-1][1] if ended else state["ledger"], "nodes": nodes, "backup": backup}
            state["undecided"] = [entry for entry, line in zip(jobs, said, strict=True) if line is None]
            self._failures = 0
        has_changed, self._state = state != self._state, state
        if has_changed or not layout.ANNOUNCED.exists():
            with contextlib.suppress(OSError):
                write_json(layout.ANNOUNCED, state, durable=False)

    def _send(self, url: str, lines: list[str]) -> str | None:
        """Why it failed. A refusal that would be the same next time does not count among the failures."""
        failures, self._failures = self._failures + 1, 0
        try:
            post(url, lines)
        except urllib.error.HTTPError as error:
            self._failures = failures * (error.code in (408, 429) or error.code >= 500)
            return f"it answered with status {error.code}"
        except Exception as error:  # http.client has errors of its own.
            self._failures = failures
            return str(getattr(error, "reason", error))
        return None

    def finish(self, cluster: Descriptor) -> None:
        """Before the cluster stops. What is left is sent when it has started again."""
        deadline = time.monotonic() + 20
        with contextlib.suppress(Exception):
            while layout.WEBHOOK.exists() and time.monotonic() < deadline:
                self.look(cluster)
                if self._failures or self._state["ledger"] >= ledger.size():
                    return
                time.sleep(1)
