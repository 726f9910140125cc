"""A worker's side of the launch: the steps of its shell, and what that shell is told around the launched command."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from tpi.node.run import launch, launchers, scope, script


class Launching:
    def __init__(
        self, job: launch.Job, place: launch.Place, course: launch.Course, scratch: Path, gpus: list[int]
    ) -> None:
        self._job, self._place, self._course, self._scratch, self._gpus = job, place, course, scratch, gpus
        self._framework = job["spec"]["framework"]
        self._ray_folder = Path(f"/tmp/tpi-ray-{os.urandom(4).hex()}")  # Short enough for Ray's sockets.
        self._offered: dict[str, str] = {}
        self._undo = ""
        self.script = scratch / "job"
        self.steps = launch.preparation(job, place, course)
        if job["plan"]["scratch_mb"]:
            self.steps.insert(0, launch.BEGUN)

    def begin(self, folder: Path, stack: contextlib.ExitStack) -> None:
        if self._framework == "ray":
            self._ray_folder.symlink_to(self._scratch)
            stack.callback(self._ray_folder.unlink, missing_ok=True)
        self.script.write_text(script.whole(self.steps, self._scratch, folder))

    def scope(self, shell: int) -> scope.Scope:
        """Once the node is prepared, since that may have fetched the code."""
        if self._framework not in scope.FRAMEWORKS:
            return scope.Scope(launch.NODE)
        folder = Path(f"/proc/{shell}/cwd")  # This reaches into a sandbox too.
        command = self._job["spec"]["commands"][self._course.launch]
        return scope.of_launch(self._job["spec"], command, folder.resolve() if folder.resolve().is_dir() else folder)

    def launch(self, per: str, directives: Mapping[str, str], ports: list[int]) -> str:
        """Add the remaining steps, and give the bash that goes before them."""
        start = len(self.steps)
        self.steps += launch.from_the_launch(self._job, self._place, self._course, per, f"{self._ray_folder}/ray")
        (self._scratch / script.LAUNCH).write_text(script.of_steps(self.steps, self._scratch, start))
        if per == launch.JOB:
            self._offered = launch.for_lightning(self._place)
            shape = launch.batch_variables(self._job, self._place, directives)
            self._undo = script.unset(shape)
            return script.as_a_batch_script(shape) + script.offer(self._offered)
        self._offered = launch.launch_variables(self._job, self._place, ports)
        if self._framework != "pytorch":
            return script.offer(self._offered)
        if per == launch.PROCESS:
            cores = self._job["resources"]["cpus"] // launch.per_node(self._job)
            self._offered["OMP_NUM_THREADS"] = str(max(1, cores))
            return script.offer(self._offered)
        folder = self._scratch / "launchers"
        wrappers = launchers.install(folder, self._place, launch.per_node(self._job), self._gpus)
        self._undo = launchers.remove(folder)
        # Under any other name, Lightning takes the runner's one task on each node for all the processes there are.
        return script.offer(self._offered) + wrappers + script.export({"SLURM_JOB_NAME": "bash"})

    def end(self, lasting: Collection[str]) -> str:
        """The bash that goes before the later commands, which run alone. `lasting` are the variables of all."""
        alone = script.export({"SLURM_JOB_NAME": "bash"}) if self._framework == "pytorch" else ""
        return script.unset(name for name in self._offered if name not in lasting) + self._undo + alone

    def serves_the_first(self, passed: Collection[str]) -> bool:
        """Whether this worker only holds what the first one's commands use. `passed` are the barriers so far."""
        if self._framework == "ray":
            return launch.JOINED in passed
        return launch.ALL_ENDED in self.steps and not any(
            step == launch.PROCESSES or isinstance(step, launch.Run)
            for step in self.steps[self.steps.index(launch.PREPARED) :]
        )
