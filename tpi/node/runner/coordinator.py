"""The coordinator: keeps an attempt's workers in step, stops them, and alone writes its state and the outputs."""

import contextlib
import os
import select
import signal
import subprocess
import time
import traceback
from typing import Any

from tpi import text
from tpi.errors import TpiError
from tpi.files import locked, write_atomic, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.jobs import attempt_state, events, job_secrets, outputs, records, workdirs
from tpi.node.jobs.attempt_state import Verdict
from tpi.node.jobs.records import CANCELED, COMPLETED, DEFAULT_GRACE, ERROR, FAILED, Attempt, Record
from tpi.node.runner import fence, frameworks, launch_scope, local_outputs, ports, spawn, workdir
from tpi.node.runner.channel import Message
from tpi.node.runner.shell import TICK, UNKILLABLE_AFTER
from tpi.node.runner.worker import Worker

SPOT_GRACE = 90  # Of EC2's 120 seconds.
_LOST_AFTER = UNKILLABLE_AFTER + 15  # Past the deadline to stop.
_MAY_BE_THE_NODES = ("command", "setup", "tpi")  # Causes after which the nodes are checked.
_HOW_OFTEN = {
    frameworks.JOB: "on the first node",
    frameworks.NODE: "once on each node",
    frameworks.PROCESS: "as each process",
}
_QUOTING = ("reason", "warnings", "doing", "failed_command", "outputs")  # What of the state may quote a secret.
_RESERVE = 1 << 17  # Bytes set aside for a full disk: half for the list of outputs, and half for the final state.


def main(job: str, number: str) -> int:
    """The exit status for Slurm."""
    attempt = Attempt(Record.find(job), int(number))
    signals: set[int] = set()
    for each in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(each, lambda received, _: signals.add(received))
    with locked(attempt.record.lock):
        if attempt.slurm_id() not in (None, os.environ["SLURM_JOB_ID"]):  # Its sbatch was given up on.
            return records.FINAL[FAILED]
        try:
            attempt.workers.mkdir()
        except FileExistsError:
            return _started_twice(attempt)
        pushed = attempt.record.job()
    return Coordinator(attempt, pushed, signals).run()


def _started_twice(attempt: Attempt) -> int:
    """By a controller that crashed before it had saved the first start. It kills a first runner that is still there."""
    from tpi.node.jobs.job_state import Standing

    found = Standing(attempt.record)
    if found.attempt.number == attempt.number and not found.closed and found.is_unsure:
        found.close(attempt_state.CRASHED)
    return records.FINAL[attempt.state().get("status", FAILED)]


class Coordinator:
    def __init__(self, attempt: Attempt, job: dict[str, Any], signals: set[int]) -> None:
        self._attempt, self._record, self._job, self._signals = attempt, attempt.record, job, signals
        self._spec, self._nodes = self._job["spec"], slurm.hosts(os.environ["SLURM_JOB_NODELIST"])
        self._state: dict[str, Any] = {"format": records.FORMAT, "nodes": self._nodes, "warnings": []}
        self._masker = job_secrets.masker_of(self._record)
        self._events = events.Writer(attempt.events, self._nodes, self._masker)
        self._told: set[object] = set()  # What every worker reports, and the timeline has once.
        self._checked = self._unpacked = 0
        self._course = frameworks.Course(0, shared=True, uses_slurm=False)
        self._scope = launch_scope.Scope(frameworks.NODE)
        self._busy_at = 0.0  # When a worker last said that it was putting files away.
        self._unfit: dict[str, Any] | None = None  # The ending, once a node has failed its checks.
        self._ending: dict[str, Any] | None = None  # The first reason to stop.
        self._stop_by: float | None = None
        self._arrived: dict[str, dict[int, int]] = {}  # At each barrier, each worker's free port.
        self._finished: set[int] = set()  # Those that will reach no further barrier.
        self._ended: dict[int, bool] = {}  # For each, whether it was cut short.
        self._lost: list[int] = []
        self._pmix: subprocess.Popen[bytes] | None = None
        self._pmix_ended: float | None = None

    def run(self) -> int:
        self._state["started"], self._began = time.time(), time.monotonic()
        # Slurm's epilog knows the folder by the end of this name.
        self._scratch = f"tpi-{self._record.id}-{os.urandom(4).hex()}-{os.environ['SLURM_JOB_ID']}"
        self._crew = spawn.Crew(
            self._attempt,
            len(self._nodes),
            self._job["resources"]["cpus"],
            lambda channel: Worker(self._attempt, 0, channel).run(),
        )
        reserve = self._attempt.folder / "reserve"
        try:
            self._make_folders()
            if len(self._nodes) < self._job["plan"]["nodes"][0]:
                self._warn(f"It came back on {text.count(len(self._nodes), 'node')}. `tpi job rerun` takes all again.")
            self._publish()
            self._look_around()
            begin = {"nodes": self._nodes, "port": ports.free(), "token": os.urandom(32).hex()}
            self._crew.channel.send(job=self._job, scratch=self._scratch, course=self._course, **begin)
            with contextlib.suppress(OSError):
                write_atomic(reserve, os.urandom(_RESERVE), durable=False)
            self._coordinate()
            self._state |= self._verdict() | {"lost": bool(self._lost)}
            if not self._attempt.is_closed():
                for rank in sorted(self._ended.keys() - set(self._lost)):
                    work = self._record.work_of(0 if self._course.shared else rank)
                    local_outputs.put_in_place(self._attempt, rank, work)
        except Exception as error:
            self._crew.channel.send(stop=0)
            self._state["lost"] = len(self._ended) < len(self._nodes)
            self._fail("its runner failed" if self._unpacked else "it could not be started", error)
        if not self._attempt.is_closed() and not self._will_be_retried():
            with contextlib.suppress(OSError):
                os.truncate(reserve, _RESERVE // 2)
            self._take_out_credentials()
            self._save_outputs()
        self._crew.wait(600 if len(self._ended) == len(self._nodes) and not self._lost else 0)

        reserve.unlink(missing_ok=True)
        if not self._attempt.is_closed():
            self._record.packed.unlink(missing_ok=True)
        self._state |= {"ended": time.time(), "doing": None}
        with locked(self._record.lock):
            write_json(self._attempt.state_file, self._masked_state())
        return records.FINAL[self._state["status"]]

    def _make_folders(self) -> None:
        record, first = self._record, workdirs.Work(self._record, 0)
        outputs.withdraw(record)
        if fence.is_needed(self._attempt):
            self._publish(doing="taking its files out of the last attempt's reach")
            fence.raise_around(record)
            self._state["doing"] = None
        if not first.folder.exists():
            first.check_out()
        self._course = launch_scope.course(self._spec, len(self._nodes), first.folder)
        workdirs.move_back(record)
        job_secrets.put_in(first.folder, record)
        if self._course.shared:
            workdirs.unite(record)
            if len(self._nodes) > 1 and self._course.prepares(self._spec):
                workdir.pack(record, self._scratch)

    def _publish(self, **values: Any) -> None:
        self._state |= values
        with contextlib.suppress(OSError):
            write_json(self._attempt.state_file, self._masked_state(), durable=False)

    def _masked_state(self) -> dict[str, Any]:
        return self._state | {key: self._masker.all_in(self._state[key]) for key in _QUOTING if key in self._state}

    def _note_once(self, kind: str, message: str, worker: int | None = None) -> None:
        if message not in self._told:
            self._told.add(message)
            self._events.note(kind, message, worker)

    def _warn(self, warning: str, worker: int | None = None) -> None:
        if warning not in self._state["warnings"]:
            self._events.note(events.WARNING, warning, worker)
            self._publish(warnings=[*self._state["warnings"], warning])

    def _coordinate(self) -> None:
        channel, next_look = self._crew.channel, time.monotonic() + TICK
        while len(self._ended) < len(self._nodes) and not channel.closed:
            if self._stop_by is not None and time.monotonic() > max(self._stop_by, self._busy_at) + _LOST_AFTER:
                break
            select.select([channel.reader], [], [], TICK)
            for message in channel.receive():
                self._hear(message["rank"], message["event"], message)
            if time.monotonic() >= next_look:
                next_look = time.monotonic() + TICK
                self._look_around()
            self._let_pass()
        self._lost += sorted(set(range(len(self._nodes))) - self._ended.keys())

    def _stop(self, grace: float, verdict: Verdict, **details: Any) -> None:
        if not self._ending and verdict.reason and verdict.cause not in ("node", "health", "spot"):
            self._events.note(events.NOTE, f"Stopping: {verdict.reason}.", details.get("failed_worker"))
        if not self._ending and (self._course.uses_slurm or self._scope.per == frameworks.JOB):
            self._crew.warn_other_steps()
        self._ending = self._ending or verdict._asdict() | details
        if self._stop_by is None or time.monotonic() + grace < self._stop_by:
            self._stop_by = time.monotonic() + grace
            self._crew.channel.send(stop=grace, check=self._ending["cause"] in _MAY_BE_THE_NODES)

    def _look_around(self) -> None:
        if request := self._record.cancellation():
            self._stop(request["grace"], Verdict(CANCELED, request.get("reason")))
        if self._attempt.is_closed():
            self._stop(0, Verdict(FAILED, "its node was cut off", "node"))
        if signal.SIGUSR1 in self._signals and not self._ending:
            scheduling = Descriptor.read(layout.DESCRIPTOR).scheduling
            self._stop(scheduling.get("preemption") or DEFAULT_GRACE, attempt_state.PREEMPTED)
        if signal.SIGTERM in self._signals:
            self._interrupted()
        if (limit := self._job["plan"]["time_limit"]) and time.monotonic() - self._began >= limit:
            reason, holds = f"it reached its time limit of {text.duration(limit)}", self._only_holds()
            self._stop(DEFAULT_GRACE, Verdict(COMPLETED, reason) if holds else Verdict(ERROR, reason, "time_limit"))
        if self._pmix and self._pmix.poll():
            self._pmix_ended = self._pmix_ended or time.monotonic()
            if time.monotonic() > self._pmix_ended + 5:  # A rank that aborted the job says more, and soon.
                reason = f"its PMIx step ended with code {self._pmix.returncode}: see {self._attempt.folder}/runner.log"
                self._stop(DEFAULT_GRACE, Verdict(ERROR, reason, "command"))

    def _only_holds(self) -> bool:
        return not self._spec["commands"] and not self._spec["roles"]

    def _interrupted(self) -> None:
        self._signals.add(signal.SIGTERM)  # Slurm knows better why: see verdicts.decide.
        self._stop(DEFAULT_GRACE, Verdict(FAILED, "its node was shut down", "node"), interrupted=True)

    def _hear(self, rank: int, event: str, message: Message) -> None:
        if event == "arrived":
            self._arrived.setdefault(message["at"], {})[rank] = message["port"]
            if "per" in message:
                self._scope = launch_scope.Scope(message["per"], message["why"], message["directives"])
        elif event == "busy":
            self._busy_at = time.monotonic()
            self._publish(doing="finishing its uploads and copies")
        elif event == "unpacked":
            self._unpacked += 1
            if self._unpacked == len(self._nodes):
                self._record.packed.unlink(missing_ok=True)
        elif event == "finished":
            self._finished.add(rank)
        elif event in ("ended", "lost") and rank not in self._ended:
            self._finished.add(rank)
            self._ended[rank] = message.get("stopped", True)
            if event == "lost":
                self._lost.append(rank)
                self._events.note(events.FAULT, f"The worker on {self._nodes[rank]} was lost.", rank)
                self._stop(DEFAULT_GRACE, Verdict(FAILED, None, "node"))
        elif event == "failed":
            self._worker_failed(rank, message)
        elif event == "terminated":
            self._interrupted()
        elif event == "spot":
            reason = f"spot instance {self._nodes[rank]} was taken back"
            self._events.note(events.FAULT, events.sentence(reason), rank)
            self._stop(SPOT_GRACE, Verdict(FAILED, reason, "spot"))
        elif event == "unfit":
            self._node_failed(rank, message["text"])
        else:
            self._hear_progress(rank, event, message)

    def _hear_progress(self, rank: int, event: str, message: Message) -> None:
        commands = self._spec["commands"]
        if event == "command":
            if self._state.get("doing") and self._busy_at:
                self._publish(doing=None)
            which = f"Command {message['index'] + 1} of {len(commands)}"
            self._note_once(events.COMMAND, f"{which}: {commands[message['index']]}")
        elif event == "roles":
            for name, role in self._spec["roles"].items():
                self._note_once(events.COMMAND, f"Role {name}: {role['command']}")
        elif event == "checked":
            self._checked += 1
            if self._checked == len(self._nodes):
                self._events.note(events.NOTE, f"{text.count(self._checked, 'node')} passed the health checks.")
        elif event == "unchecked":
            self._events.note(events.NOTE, f"{self._nodes[rank]} was not checked: its steward did not answer.", rank)
        elif event == "warning":
            self._warn(message["text"], rank)
        elif event == "doing":
            self._publish(doing=message["text"])
            self._note_once(events.NOTE, events.sentence(message["text"]))
        elif event == "image":
            self._publish(doing=None, image_digest=message["text"])
        elif event == "restarted":
            self._publish(restarts=self._state.get("restarts", 0) + 1)
            self._events.note(events.RETRY, events.sentence(message["text"]), rank)

    def _node_failed(self, rank: int, faults: str) -> None:
        verdict = Verdict(FAILED, f"{self._nodes[rank]} failed its health checks: {faults}", "health")
        self._events.note(events.FAULT, f"{verdict.reason}.", rank)
        self._unfit = self._unfit or verdict._asdict() | {"failed_worker": rank}
        self._stop(DEFAULT_GRACE, verdict, failed_worker=rank)

    def _worker_failed(self, rank: int, failure: Message) -> None:
        command = self._spec["commands"][failure["command"]] if "command" in failure else failure.get("command_text")
        reason, code = failure["text"], failure.get("exit_code")
        if not reason:
            reason = f"`{command}` exited with code {code}" + " (killed: out of memory?)" * (code == 137)
        where = [failure.get("who"), f"worker {rank} ({self._nodes[rank]})" * (len(self._nodes) > 1)]
        reason = f"{' on '.join(filter(None, where))} failed first: {reason}" if any(where) else reason
        verdict = Verdict(FAILED if failure["cause"] in ("tpi", "upload") else ERROR, reason, failure["cause"])
        self._stop(DEFAULT_GRACE, verdict, exit_code=code, failed_command=command, failed_worker=rank)

    def _let_pass(self) -> None:
        for barrier, arrived in list(self._arrived.items()):
            if len(arrived.keys() | self._finished) < len(self._nodes):
                continue
            del self._arrived[barrier]
            if not self._ending:
                self._before_passing(barrier)
            if not self._ending or barrier in (frameworks.LAUNCH_ENDED, frameworks.ALL_ENDED):
                everyones = [arrived.get(rank, 0) for rank in range(len(self._nodes))]
                self._crew.channel.send(**{"pass": barrier, "ports": everyones}, **self._scope._asdict())

    def _before_passing(self, barrier: str) -> None:
        if barrier == frameworks.PREPARED and self._spec["framework"] == "mpi":
            from tpi.node.runner import pmix

            placed = zip(self._nodes, frameworks.ranks(self._job, len(self._nodes)), strict=True)
            hosts = {rank["rank"]: node for node, ranks in placed for rank in ranks}
            self._pmix = pmix.start([hosts[rank] for rank in sorted(hosts)], self._scratch)
        if barrier == frameworks.PREPARED and self._scope.why:
            self._events.note(events.NOTE, f"The launch runs {_HOW_OFTEN[self._scope.per]}, since {self._scope.why}.")
        if barrier == frameworks.LAUNCH_ENDED and not self._course.shared:
            workdirs.move_to_first(self._record)

    def _verdict(self) -> dict[str, Any]:
        """A worker whose peer dies fails too, and is often the first to say so."""
        ending = self._ending or {}
        if self._unfit and ending["cause"] in _MAY_BE_THE_NODES:
            return ending | self._unfit
        if not ending or ending["cause"] in ("command", "node"):
            interrupted = signal.SIGTERM in self._signals and (self._lost or any(self._ended.values()))
            if self._lost:
                reason = f"it lost its worker on {text.some(self._nodes[rank] for rank in self._lost)}"
                return Verdict(FAILED, reason, "node")._asdict() | {"interrupted": True}
            if interrupted:
                return Verdict(FAILED, "its node was shut down", "node")._asdict() | {"interrupted": True}
        if "failed_worker" in ending or (ending and any(self._ended.values())) or self._lost:
            return ending
        return Verdict(COMPLETED)._asdict() | {"exit_code": 0}

    def _will_be_retried(self) -> bool:
        """One that was interrupted may turn out to have been canceled through Slurm."""
        verdict = Verdict(self._state["status"], None, self._state["cause"])
        certain = not self._state.get("interrupted") and not self._record.cancellation()
        return certain and attempt_state.is_retried(self._spec, self._attempt.number, verdict)

    def _take_out_credentials(self) -> None:
        if left := job_secrets.take_out(self._record):
            self._state["warnings"].append(
                f"The job changed {text.some(map(text.path, left))}, so those credentials stay in its folder, and go "
                f"with the job or its cluster. `tpi job pull {self._record.id} PATH` fetches one."
            )

    def _save_outputs(self) -> None:
        try:
            if self._record.work_folders():
                self._state["outputs"], warnings = outputs.save(self._attempt, self._spec["outputs"])
                self._state["warnings"] += warnings
        except Exception as error:
            self._fail("its outputs could not be saved, though `tpi job pull` may still reach them", error)

    def _fail(self, what: str, error: Exception) -> None:
        if not isinstance(error, TpiError | OSError):
            traceback.print_exc()
        self._state |= Verdict(FAILED, f"{what}: {error}", "tpi")._asdict() | {"interrupted": False}
