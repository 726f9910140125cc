"""A worker's side of the launch: the steps of its shell, and what that shell is told around the launched command."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from tpi.formats.job_record import JobRecord
from tpi.node.environments import command_sources
from tpi.node.runner import frameworks, launch_scope, launcher_wrappers, script, threads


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
        self._own = {*job["spec"]["env"], *job["spec"]["secrets"]}  # The variables that the job file sets.
        self._folder = scratch  # The working folder, once the script is written.
        self.script = scratch / "job"
        self.steps = frameworks.steps_before_launch(job, place, plan)
        if job["plan"]["scratch_mb"]:
            self.steps.insert(0, frameworks.BEGUN)

    def write_script(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        """Write the script with which the shell starts, in the working `folder`."""
        if self._framework == "ray":
            self._ray_folder.symlink_to(self._scratch)
            cleanup.callback(self._ray_folder.unlink, missing_ok=True)
        self._folder = folder
        self.steps = self._with_threads(self.steps)
        given = {name: value for name, value in threads.initial_pools(self._job).items() if name not in self._own}
        self.script.write_text(script.whole(self.steps, self._scratch, folder, given))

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
        later = frameworks.steps_from_launch(self._job, self._place, self._plan, per, f"{self._ray_folder}/ray")
        self.steps += self._with_threads(later)
        (self._scratch / script.LAUNCH).write_text(script.for_steps(self.steps, self._scratch, start))
        if per == frameworks.JOB:
            self._launch_variables = frameworks.lightning_variables(self._place)
            shape = frameworks.batch_variables(self._job, self._place, directives)
            self._undo = script.unset(shape)
            return script.as_a_batch_script(shape) + script.export_defaults(self._launch_variables)
        self._launch_variables = frameworks.launch_variables(self._job, self._place, ports)
        if self._framework != "pytorch" or per == frameworks.PROCESS:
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

    def processes(self, command: str, devices: dict[str, str], shifts: list[int]) -> list[frameworks.Process]:
        """The worker's ranks or replicas, each with threads for its share of the cores."""
        members = frameworks.processes(self._job, self._place, command, devices, shifts)
        if ranks := self._job["plan"]["ranks"]:
            pools = [threads.pools(threads.of_role(self._job, rank).cores) for rank in ranks[self._place.rank]]
        else:
            share = threads.of_worker(self._job).split(len(members))
            each = threads.pools(share.cores)
            if self._framework == "deployment":  # A replica may start a process for each of its GPUs.
                each = self._pools(self._plan.command, share, share.gpus or 1)
            pools = [each] * len(members)
        return [member._replace(setup=script.offer(own)) for member, own in zip(members, pools, strict=True)]

    def _with_threads(self, steps: list[frameworks.Step]) -> list[frameworks.Step]:
        return [
            step._replace(setup=self._threads(step)) if isinstance(step, frameworks.Run) else step for step in steps
        ]

    def _threads(self, run: frameworks.Run) -> str:
        """The bash that sizes the thread pools for a command."""
        share = threads.of_worker(self._job)
        if run.index_in_file is None:
            return script.offer(threads.for_ray(share))
        if self._framework == "ray" and run.index_in_file == self._plan.command:  # The driver starts no worker itself.
            pools = threads.pools(share.cores)
        else:
            pools = self._pools(run.index_in_file, share, frameworks.per_node(self._job))
        return script.offer(pools, threads.exported_by(run.command))

    def _pools(self, index: int, share: threads.Share, usual: int) -> threads.Pools:
        commands = self._job["spec"]["commands"][: index + 1]
        sources = command_sources.read(commands, self._folder, most=threads.MOST_FILES)
        nodes = len(self._place.nodes) if self._plan.shared else 1
        return threads.for_command(
            sources, share, usual, nodes, user_sets_openmp=threads.sets_openmp(self._own, commands)
        )
