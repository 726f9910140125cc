"""The reasons for which the coordinator ends an attempt, each as the keys that it adds to the attempt's state."""

from tpi import text
from tpi.formats.job_record import AttemptState, Settings
from tpi.formats.runner import Failed
from tpi.node.jobs.attempt_state import Outcome
from tpi.node.jobs.records import COMPLETED, ERROR, FAILED

Ending = AttemptState  # With `status`, `reason` and `cause`, and perhaps what says which worker or command failed.


def ending(status: str, reason: str | None = None, cause: str | None = None) -> Ending:
    return {"status": status, "reason": reason, "cause": cause}


def from_outcome(outcome: Outcome) -> Ending:
    return ending(outcome.status, outcome.reason, outcome.cause)


def completed() -> Ending:
    return {**ending(COMPLETED), "exit_code": 0}


def shut_down() -> Ending:
    """After SIGTERM. Slurm knows better why that was sent: see `attempt_state.decide`."""
    return {**ending(FAILED, "its node was shut down", "node"), "interrupted": True}


def lost_workers(nodes: list[str]) -> Ending:
    return {**ending(FAILED, f"it lost its worker on {text.some(nodes)}", "node"), "interrupted": True}


def time_limit(seconds: int, spec: Settings) -> Ending:
    """A job with nothing to run only holds its nodes, so this is how it completes."""
    reason = f"it reached its time limit of {text.duration(seconds)}"
    if not spec["commands"] and not spec["roles"]:
        return ending(COMPLETED, reason)
    return ending(ERROR, reason, "time_limit")


def unfit_node(rank: int, node: str, faults: str) -> Ending:
    return {**ending(FAILED, f"{node} failed its health checks: {faults}", "health"), "failed_worker": rank}


def failed_worker(failure: Failed, spec: Settings, nodes: list[str]) -> Ending:
    rank, cause, code = failure["rank"], failure["cause"], failure.get("exit_code")
    command = spec["commands"][failure["command"]] if "command" in failure else failure.get("command_text")
    reason = failure["text"]
    if not reason:
        reason = f"`{command}` exited with code {code}"
        if code == 137:
            reason += " (killed: out of memory?)"
    where = []
    if who := failure.get("who"):
        where.append(who)
    if len(nodes) > 1:
        where.append(f"worker {rank} ({nodes[rank]})")
    if where:
        reason = f"{' on '.join(where)} failed first: {reason}"
    status = FAILED if cause in ("tpi", "upload") else ERROR
    return {**ending(status, reason, cause), "exit_code": code, "failed_command": command, "failed_worker": rank}


def runner_error(what: str, error: Exception) -> Ending:
    return {**ending(FAILED, f"{what}: {error}", "tpi"), "interrupted": False}
