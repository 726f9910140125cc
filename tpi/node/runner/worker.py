"""A worker: prepares its node, runs the job's commands there, and reports to the coordinator."""

import contextlib
import os
import resource
import select
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from tpi import text
from tpi.errors import BadInput, TpiError
from tpi.files import write_json
from tpi.formats import layout
from tpi.node.hardware import health
from tpi.node.jobs import job_secrets, masking, records
from tpi.node.jobs.records import Attempt, Record
from tpi.node.runner import environment, frameworks, local_disk, local_outputs, memory, ports, sampler
from tpi.node.runner.channel import Channel, Message
from tpi.node.runner.launch_steps import Launching
from tpi.node.runner.rank_group import Group
from tpi.node.runner.shell import TICK, Shell
from tpi.node.runner.workdir import Workdir
from tpi.node.storage import bucket_uploads
from tpi.node.system import processes

_ASK_EVERY = 3  # Seconds between looks at whether the attempt was given up, so a node that was paused looks at once.
_BUSY_EVERY = 5
_UNWAITED = (
    "A command that was started with `&` was still running after the last, and was stopped, so what it wrote may be "
    "incomplete. End with `wait` to let it finish, or with `kill $!; wait`."
)
_UNGUARDED = (
    "Every user can reach this job's ports, since {node} was made without the right to filter packets. "
    "An operator gives it that with `tpi cluster replace {node}`."
)


def main(job: str, number: str) -> None:
    Worker(Attempt(Record.find(job), int(number)), int(os.environ["SLURM_PROCID"]), Channel(0, 1)).run()


class _Stopped(Exception):
    """Before the commands had begun."""


class Worker:
    _shell: Shell

    def __init__(self, attempt: Attempt, rank: int, channel: Channel) -> None:
        self._attempt, self._record, self._rank, self._channel = attempt, attempt.record, rank, channel
        self._since, self._asked = time.time(), time.time()
        self._terminated = self._failed = False
        self._is_suspect = False  # The job has failed, which it seldom does on its bad node first.
        self._told: set[str] = set()
        self._stop_by: float | None = None
        self._orders: list[Message] = []
        self._step = -1
        self._waits_at: str | None = None
        self._group: Group | None = None
        self._in_memory: dict[str, int] = {}
        self._state: dict[str, Any] = {"format": records.FORMAT}
        self._masker = masking.Masker()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        # Slurm lifts this limit, and a trainer's core would fill the shared disk. `ulimit -c` lifts it again.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        self._checked = health.Question()
        while not self._orders and not self._channel.closed:
            select.select([self._channel.reader], [], [])
            self._take_orders()
        if not self._orders:
            return
        begin, stopped = self._orders.pop(0), False
        self._job, self._token, self._course = begin["job"], begin["token"], frameworks.Course(*begin["course"])
        self._place = frameworks.Place(self._rank, begin["nodes"], begin["port"])
        devices = next(filter(None, map(os.environ.get, environment.DEVICES)), "")
        self._gpus = [int(index) for index in devices.split(",") if index.isdecimal()]
        with contextlib.ExitStack() as self._stack:
            try:
                self._scratch = self._stack.enter_context(local_disk.scratch(begin["scratch"]))
                self._run_commands()
                stopped = self._shell.stopped
            except _Stopped:
                stopped = True
            except Exception as error:
                if not isinstance(error, TpiError | OSError):
                    traceback.print_exc()
                doing = "it could not be started" if self._step < 0 else "its runner failed"
                self._fail("setup" if isinstance(error, BadInput) else "tpi", f"{doing}: {error}")
            if self._is_suspect and self._step >= 0 and not self._terminated:
                self._is_fit((health.Question().answer() or {}).get("faults", []))
            self._report("ended", stopped=stopped or self._terminated)

    def _report(self, event: str, **details: Any) -> None:
        for key in details.keys() & {"text", "command_text"}:  # Before the channel cuts one short, amid a secret.
            details[key] = self._masker.text(details[key])
        self._channel.report(rank=self._rank, event=event, **details)

    def _report_once(self, event: str, what: str = "") -> None:
        if event + what not in self._told:
            self._told.add(event + what)
            self._report(event, text=what)

    def _fail(self, cause: str, why: str, **details: Any) -> None:
        if not self._failed:
            self._failed, self._is_suspect = True, cause not in ("memory", "upload")
            self._report("failed", cause=cause, text=why, **details)

    def _is_fit(self, faults: list[health.Fault]) -> bool:
        if faults := health.touching(faults, self._gpus, len(self._place.nodes)):
            self._report_once("unfit", "; ".join(fault["message"] for fault in faults))
        return not faults

    def _await_checks(self) -> None:
        report = self._checked.answer(self._goes_on)
        if report and not self._is_fit(report["faults"]):
            raise _Stopped
        self._report("checked" if report else "unchecked")

    def _take_orders(self) -> None:
        graces = [float(records.DEFAULT_GRACE)] * self._terminated
        for order in self._channel.receive():
            graces += [order["stop"]] if "stop" in order else []
            self._is_suspect |= order.get("check", False)
            self._orders += [order] * ("stop" not in order)
        if graces := graces + [0.0] * self._channel.closed:
            self._stop_by = min(time.monotonic() + min(graces), self._stop_by or float("inf"))
        if self._terminated:
            self._report_once("terminated")
        if layout.INTERRUPTION.exists():
            self._report_once("spot")

    def _goes_on(self, doing: str | None = None) -> None:
        if doing:
            self._report_once("doing", doing)
        self._take_orders()
        if self._stop_by is not None:
            raise _Stopped

    def _run_commands(self) -> None:
        self._attempt.log(self._rank).parent.mkdir()
        self._masker = job_secrets.masker_of(self._record)
        self._shell = Shell(self._scratch, self._attempt.log(self._rank), self._masker)
        self._memory = memory.Watch(self._job["resources"]["memory_mb"])
        prepares = self._course.prepares(self._job["spec"])
        self._workdir = Workdir(
            self._attempt, self._place, self._scratch, shared=self._course.shared, prepares=prepares
        )
        self._workdir.make()
        self._report("unpacked")
        self._environment = environment.prepare(
            self._job, self._attempt, self._place, self._scratch, self._token, self._goes_on, self._report
        )
        self._launching = Launching(self._job, self._place, self._course, self._scratch, self._gpus)
        self._launching.begin(self._workdir.current, self._stack)
        self._guard_ports(self._job["spec"]["ports"])
        self._await_checks()
        self._goes_on()
        history = self._attempt.metrics(self._rank)
        self._stack.enter_context(sampler.running(history, self._place.nodes, self._rank, self._gpus, self._memory))
        command = [*self._environment.sandbox, self._environment.bash, str(self._launching.script)]
        self._shell.run(command, self._environment.variables, self._channel, self._attend)

        if self._shell.log_error:
            self._report("warning", text=f"Part of the log was lost: {self._shell.log_error}.")
        if survivors := processes.descendants():
            self._report("warning", text=f"Processes {survivors} could not be killed, and were left to Slurm.")
        if not self._attempt.is_closed():
            self._put_away()

    def _put_away(self) -> None:
        """What the job wrote must not stay on this node alone."""
        with self._busy():
            self._workdir.keep_outputs(self._job["spec"]["outputs"])
            kept = self._attempt.kept(self._rank)
            local_outputs.rescue(self._job, self._workdir.lasting, self._scratch, self._in_memory, kept)
        self._await_uploads()

    def _await_uploads(self) -> None:
        def keep_waiting() -> bool:
            self._take_orders()
            return not self._terminated or time.monotonic() < (self._stop_by or 0)

        with self._busy():
            unsent = bucket_uploads.flush(self._since, keep_waiting)
        if unsent:
            node = self._place.nodes[self._rank]
            why = f"{text.some(unsent)} could not be uploaded. {node} keeps what is unsent, and goes on trying"
            self._report("warning", text=f"{why}.")
            self._fail("upload", why)

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        """Keeps the coordinator from taking this worker for lost."""
        done = threading.Event()

        def tell() -> None:
            while not done.wait(_BUSY_EVERY):
                self._report("busy")

        threading.Thread(target=tell, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _attend(self) -> None:
        self._end_if_given_up()
        vanished = self._group.vanished() if self._group else []
        for words in self._shell.said():
            self._hear(*words)
        self._take_orders()
        if self._stop_by is not None:
            # The first node's commands need the others while they checkpoint.
            serving = self._rank and self._launching.serves_the_first(self._told)
            if not serving or self._terminated or time.monotonic() >= self._stop_by:
                self._shell.stop(self._stop_by - time.monotonic())
        while self._orders:
            self._pass(self._orders.pop(0))
        if self._shell.exit_code is not None:
            self._conclude(self._shell.exit_code)
        elif self._group and self._stop_by is None and not self._failed:
            for number in set(vanished) & self._group.running.keys():
                self._member_ended(number, 128 + signal.SIGKILL)
            self._group.start_those_due()
            if self._group.has_finished:
                self._group = None
                self._shell.go()
        if self._memory.is_due():
            self._check_memory()
            if self._stop_by is None:
                self._is_fit([fault for fault in health.current_faults() if fault["fatal"]])

    def _end_if_given_up(self) -> None:
        """With no grace: a checkpoint of this attempt's would now overwrite a later one."""
        if self._terminated or abs(time.time() - self._asked) > _ASK_EVERY:
            self._asked = time.time()
            if self._attempt.is_closed():
                processes.send(processes.descendants(), signal.SIGKILL)
                self._shell.stop(0)

    def _hear(self, what: str = "", *values: str) -> None:
        if what == "shell":
            self._publish(shell=int(values[0]), bash=self._environment.bash, folder=str(self._workdir.current))
        elif what == "step":
            self._step = int(values[0])
            if isinstance(step := self._launching.steps[self._step], frameworks.Run):
                self._began(step.index_in_file)
        elif what == "at" and values[0] == frameworks.BEGUN:
            self._in_memory = local_outputs.hold(self._state["shell"], self._job["plan"])
            self._shell.go()
        elif what == "at" and values[0] == frameworks.PROCESSES:
            self._start_group()
        elif what == "at" and values[0] != frameworks.HOLD:
            self._arrive(values[0])
        elif what == "unwaited":
            self._report("warning", text=_UNWAITED)
        elif what == "started" and self._group:
            self._group.started(*map(int, values))
        elif what == "ended" and self._group and self._stop_by is None:
            self._member_ended(*map(int, values))

    def _arrive(self, barrier: str) -> None:
        self._waits_at, details = barrier, {}
        if len(self._place.nodes) > 1 and barrier in (frameworks.PREPARED, frameworks.LAUNCH_ENDED):
            self._await_uploads()  # The next command may read them on another node.
        if barrier == frameworks.PREPARED and not self._rank:
            self._workdir.list_prepared()
            details = self._launching.scope(self._state["shell"])._asdict()
        self._report("arrived", at=barrier, port=ports.free(), **details)

    def _began(self, command: int | None) -> None:
        if command is not None:
            self._report("command", index=command)
            self._publish(command=self._masker.text(self._job["spec"]["commands"][command]))

    def _publish(self, **values: Any) -> None:
        self._state |= values
        with contextlib.suppress(OSError):  # A full disk costs the job only `tpi job exec` and `forward`.
            write_json(self._attempt.worker_file(self._rank), self._state, durable=False)

    def _start_group(self) -> None:
        spec, variables = self._job["spec"], self._environment.variables
        if spec["roles"]:
            self._report_once("roles")
        else:
            self._began(self._course.launch)
        command = "" if spec["roles"] else spec["commands"][self._course.launch]
        devices = {name: variables[name] for name in environment.DEVICES if name in variables}
        shifts = self._claim_ports() if spec["framework"] == "deployment" else []
        members = frameworks.processes(self._job, self._place, command, devices, shifts)
        pmix_folder = self._scratch if spec["framework"] == "mpi" else None
        self._group = Group(self._shell, members, pmix_folder, serves=spec["framework"] == "deployment")

    def _guard_ports(self, numbers: list[int]) -> None:
        if not numbers or self._job["spec"].get("share_ports"):
            return
        if ports.can_be_guarded():
            ports.guard(numbers)
        else:
            node = self._place.nodes[self._rank]
            self._report("warning", text=_UNGUARDED.format(node=node))

    def _claim_ports(self) -> list[int]:
        wanted, count = self._job["spec"]["ports"], frameworks.replicas(self._job, len(self._place.nodes))[self._rank]
        shifts = [ports.claim(wanted, self._stack) for _ in range(count)]
        served = [port for port in wanted if ports.is_served_by(port, os.environ["SLURM_JOB_ID"])]
        self._guard_ports([*served, *(port + shift for port in wanted for shift in shifts)])
        self._publish(shifts=shifts)
        if shifts[0]:
            taken = f"Port {text.some(map(str, wanted))} is taken on {self._place.nodes[self._rank]}"
            self._report("warning", text=f"{taken}, so the service must listen on $PORT, {wanted[0] + shifts[0]}.")
        return shifts

    def _pass(self, order: Message) -> None:
        if order["pass"] != self._waits_at:
            return
        self._told.add(order["pass"])
        if self._waits_at == frameworks.PREPARED:
            with self._busy():
                self._shell.source(self._workdir.join())
            self._publish(folder=str(self._workdir.current))
            self._shell.source(self._launching.launch(order["per"], order["directives"], order["ports"]))
        elif self._waits_at == frameworks.JOINED:
            self._shell.services = set(processes.children(os.getpid())) - {self._shell.pid}
        elif self._waits_at == frameworks.LAUNCH_ENDED:
            self._shell.source(self._launching.end(self._environment.variables))
        self._waits_at = None
        self._shell.go()

    def _member_ended(self, number: int, code: int) -> None:
        assert self._group
        member, restarts = self._group.members[number], self._group.restarts
        if self._is_ours_to_judge(code) and self._group.ended(number, code):
            self._command_failed(member.command, code, member.label)
        elif self._group.restarts > restarts:
            self._report("restarted", text=f"{member.label} exited with code {code}, and is started again")

    def _is_ours_to_judge(self, code: int) -> bool:
        if code == 128 + signal.SIGTERM and not self._terminated:
            time.sleep(TICK)  # Slurm and systemd signal one process at a time: ours may be on its way.
        return not self._terminated

    def _conclude(self, code: int) -> None:
        if "concluded" in self._told or self._shell.stopped:
            return
        self._told.add("concluded")
        step, *later = self._launching.steps[max(self._step, 0) :]
        if not self._is_ours_to_judge(code):
            self._report_once("terminated")
        elif code:
            own = isinstance(step, frameworks.Run) and step.index_in_file is None
            self._command_failed(
                "ray start" if own else step.command if isinstance(step, frameworks.Run) else "bash", code
            )
        elif isinstance(step, frameworks.Run) and self._is_needed_for_the_launch():
            self._fail("command", f"`{step.command}` ended the shell before the launch, which needs every node")
        else:
            self._report("finished")
            if len(self._place.nodes) > 1 and self._state.get("shell"):
                self._publish(finished=True)
            if isinstance(step, frameworks.Run) and any(
                isinstance(s, frameworks.Run) or s == frameworks.PREPARED for s in later
            ):
                self._report("warning", text=f"`{step.command}` ended the shell, so later commands did not run.")

    def _is_needed_for_the_launch(self) -> bool:
        together = len(self._place.nodes) > 1 and (self._course.shared or self._job["spec"]["framework"] != "simple")
        return together and frameworks.PREPARED not in self._told

    def _command_failed(self, command: str, code: int, who: str | None = None) -> None:
        commands = self._job["spec"]["commands"]
        which = {"command": commands.index(command)} if command in commands else {"command_text": command}
        if self._memory.kernel_has_killed():
            self._fail("memory", self._out_of_memory(None), exit_code=code, **which)
        else:
            self._fail("command", "", exit_code=code, who=who, **which)

    def _out_of_memory(self, member: frameworks.Process | None) -> str:
        limit = (member and member.memory_mb) or self._job["resources"]["memory_mb"]
        return f"{member.label if member else 'it'} ran out of memory, of which it had {text.size(limit << 20)}"

    def _check_memory(self) -> None:
        running = self._group.running if self._group else {}
        members = {pid: self._group.members[number] for number, pid in running.items() if self._group}
        limits = {pid: member.memory_mb for pid, member in members.items() if member.memory_mb}
        if (root := self._memory.overdrawn(limits)) is None:
            return
        pids = processes.descendants(root) if root else self._memory.pids()
        if running and self._job["spec"]["framework"] == "deployment":
            self._shell.write(f"tpi: {self._out_of_memory(None)}.\n".encode())
        else:
            self._fail("memory", self._out_of_memory(members.get(root)), exit_code=128 + signal.SIGKILL)
        processes.send(sorted(pids, key=memory.resident)[-1:], signal.SIGKILL)  # As the kernel would.
