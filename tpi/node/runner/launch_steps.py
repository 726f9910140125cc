"""A worker's side of the launch: the steps of its shell, and what that shell is told around the launched command."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from tpi.node.runner import frameworks, launch_scope, launcher_wrappers, script


class Launching:
    def __init__(
        self, job: frameworks.Job, place: frameworks.Place, course: frameworks.Course, scratch: Path, gpus: list[int]
    ) -> None:
        self._job, self._place, self._course, self._scratch, self._gpus = job, place, course, scratch, gpus
        self._framework = job["spec"]["framework"]
        self._ray_folder = Path(f"/tmp/tpi-ray-{os.urandom(4).hex()}")  # Short enough for Ray's sockets.
        self._offered: dict[str, str] = {}
        self._undo = ""
        self.script = scratch / "job"
        self.steps = frameworks.preparation(job, place, course)
        if job["plan"]["scratch_mb"]:
            self.steps.insert(0, frameworks.BEGUN)

    def begin(self, folder: Path, stack: contextlib.ExitStack) -> None:
        if self._framework == "ray":
            self._ray_folder.symlink_to(self._scratch)
            stack.callback(self._ray_folder.unlink, missing_ok=True)
        self.script.write_text(script.whole(self.steps, self._scratch, folder))

    def scope(self, shell: int) -> launch_scope.Scope:
        """Once the node is prepared, since that may have fetched the code."""
        if self._framework not in launch_scope.FRAMEWORKS:
            return launch_scope.Scope(frameworks.NODE)
        folder = Path(f"/proc/{shell}/cwd")  # This reaches into a sandbox too.
        command = self._job["spec"]["commands"][self._course.launch]
        return launch_scope.of_launch(
            self._job["spec"], command, folder.resolve() if folder.resolve().is_dir() else folder
        )

    def launch(self, per: str, directives: Mapping[str, str], ports: list[int]) -> str:
        """Add the remaining steps, and give the bash that goes before them."""
        start = len(self.steps)
        self.steps += frameworks.from_the_launch(self._job, self._place, self._course, per, f"{self._ray_folder}/ray")
        (self._scratch / script.LAUNCH).write_text(script.of_steps(self.steps, self._scratch, start))
        if per == frameworks.JOB:
            self._offered = frameworks.for_lightning(self._place)
            shape = frameworks.batch_variables(self._job, self._place, directives)
            self._undo = script.unset(shape)
            return script.as_a_batch_script(shape) + script.offer(self._offered)
        self._offered = frameworks.launch_variables(self._job, self._place, ports)
        if self._framework != "pytorch":
            return script.offer(self._offered)
        if per == frameworks.PROCESS:
            cores = self._job["resources"]["cpus"] // frameworks.per_node(self._job)
            self._offered["OMP_NUM_THREADS"] = str(max(1, cores))
            return script.offer(self._offered)
        folder = self._scratch / "launchers"
        wrappers = launcher_wrappers.install(folder, self._place, frameworks.per_node(self._job), self._gpus)
        self._undo = launcher_wrappers.remove(folder)
        # Under any other name, Lightning takes the runner's one task on each node for all the processes there are.
        return script.offer(self._offered) + wrappers + script.export({"SLURM_JOB_NAME": "bash"})

    def end(self, lasting: Collection[str]) -> str:
        """The bash that goes before the later commands, which run alone. `lasting` are the variables of all."""
        alone = script.export({"SLURM_JOB_NAME": "bash"}) if self._framework == "pytorch" else ""
        return script.unset(name for name in self._offered if name not in lasting) + self._undo + alone

    def serves_the_first(self, passed: Collection[str]) -> bool:
        """Whether this worker only holds what the first one's commands use. `passed` are the barriers so far."""
        if self._framework == "ray":
            return frameworks.JOINED in passed
        return frameworks.ALL_ENDED in self.steps and not any(
            step == frameworks.PROCESSES or isinstance(step, frameworks.Run)
            for step in self.steps[self.steps.index(frameworks.PREPARED) :]
        )
