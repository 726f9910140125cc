"""A worker's side of the launch: the steps of its shell, and what that shell is told around the launched command."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from tpi.formats.job_record import JobRecord
from tpi.node.runner import frameworks, launch_scope, launcher_wrappers, script


class LaunchSteps:
    """`steps` reach up to the launch at first. The others are added once it is known how often the launch runs."""

    def __init__(
        self, job: JobRecord, place: frameworks.Place, plan: frameworks.LaunchPlan, scratch: Path, gpus: list[int]
    ) -> None:
        self._job, self._place, self._plan, self._scratch, self._gpus = job, place, plan, scratch, gpus
        self._framework = job["spec"]["framework"]
        self._ray_folder = Path(f"/tmp/tpi-ray-{os.urandom(4).hex()}")  # Short enough for Ray's sockets.
        self._launch_variables: dict[str, str] = {}
        self._undo = ""  # Bash that takes back what was set up for the launch alone.
        self.script = scratch / "job"
        self.steps = frameworks.steps_before_launch(job, place, plan)
        if job["plan"]["scratch_mb"]:
            self.steps.insert(0, frameworks.BEGUN)

    def write_script(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        """Write the script with which the shell starts, in the working `folder`."""
        if self._framework == "ray":
            self._ray_folder.symlink_to(self._scratch)
            cleanup.callback(self._ray_folder.unlink, missing_ok=True)
        self.script.write_text(script.whole(self.steps, self._scratch, folder))

    def scope(self, shell: int) -> launch_scope.Scope:
        """How often the launch runs. Ask once the node is prepared, since that may have fetched the code."""
        if self._framework not in launch_scope.FRAMEWORKS:
            return launch_scope.Scope(frameworks.NODE)
        folder = Path(f"/proc/{shell}/cwd")  # This reaches into a sandbox too.
        if folder.resolve().is_dir():
            folder = folder.resolve()
        spec = self._job["spec"]
        return launch_scope.detect(spec, spec["commands"][self._plan.command], folder)

    def begin_launch(self, per: str, directives: Mapping[str, str], ports: list[int]) -> str:
        """Add the remaining steps, and give the bash that goes before them."""
        start = len(self.steps)
        self.steps += frameworks.steps_from_launch(self._job, self._place, self._plan, per, f"{self._ray_folder}/ray")
        (self._scratch / script.LAUNCH).write_text(script.for_steps(self.steps, self._scratch, start))
        if per == frameworks.JOB:
            self._launch_variables = frameworks.lightning_variables(self._place)
            shape = frameworks.batch_variables(self._job, self._place, directives)
            self._undo = script.unset(shape)
            return script.as_a_batch_script(shape) + script.export_defaults(self._launch_variables)
        self._launch_variables = frameworks.launch_variables(self._job, self._place, ports)
        if self._framework != "pytorch":
            return script.export_defaults(self._launch_variables)
        if per == frameworks.PROCESS:
            cores = self._job["resources"]["cpus"] // frameworks.per_node(self._job)
            self._launch_variables["OMP_NUM_THREADS"] = str(max(1, cores))
            return script.export_defaults(self._launch_variables)
        folder = self._scratch / "launchers"
        wrappers = launcher_wrappers.install(folder, self._place, frameworks.per_node(self._job), self._gpus)
        self._undo = launcher_wrappers.remove(folder)
        # Under any other name, Lightning takes the runner's one task on each node for all the processes there are.
        return script.export_defaults(self._launch_variables) + wrappers + script.export({"SLURM_JOB_NAME": "bash"})

    def end_launch(self, common: Collection[str]) -> str:
        """The bash that goes before the later commands, which run alone. `common` variables stay."""
        alone = script.export({"SLURM_JOB_NAME": "bash"}) if self._framework == "pytorch" else ""
        return script.unset(name for name in self._launch_variables if name not in common) + self._undo + alone

    def serves_the_first(self, passed: Collection[str]) -> bool:
        """Whether this worker only holds what the first one's commands use. `passed` are the barriers so far."""
        if self._framework == "ray":
            return frameworks.JOINED in passed
        return frameworks.ALL_ENDED in self.steps and not any(
            step == frameworks.PROCESSES or isinstance(step, frameworks.Run)
            for step in self.steps[self.steps.index(frameworks.PREPARED) :]
        )
