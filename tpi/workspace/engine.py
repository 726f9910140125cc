"""Running the Pulumi engine."""

import json
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tpi.errors import TpiError
from tpi.remote import aws_errors
from tpi.workspace import backend, shell, stacks
from tpi.workspace.folder import PROJECT_FILE, Workspace

# Called with the operation ("create", "delete", …), the resource's type and its name, as each step starts.
OnStep = Callable[[str, str, str], None]


class Engine:
    def __init__(self, workspace: Workspace, url: str | None = None) -> None:
        """`url` is the backend to work in, if not the workspace's. A program still finds other stacks in that."""
        self.workspace = workspace
        own = backend.url(workspace)
        backends = {backend.VARIABLE: url or own, backend.OF_WORKSPACE: own}
        self._environment = {"PULUMI_SKIP_UPDATE_CHECK": "true", **shell.environment(workspace), **backends}

    @staticmethod
    def _run(
        arguments: Sequence[str], folder: Path, environment: Mapping[str, str]
    ) -> subprocess.CompletedProcess[str]:
        command = ["pulumi", *arguments, "--non-interactive", "--color=never"]
        return subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def call(self, *arguments: str) -> str:
        done = self._run(arguments, self.workspace.root, self._environment)
        if done.returncode:
            raise TpiError(f"pulumi {' '.join(arguments[:2])}: {_tidy(done.stderr)}")
        return done.stdout

    def create_stack(self, stack: str) -> None:
        self.call("stack", "init", stack, "--no-select")

    def preview(self, stack: str, *flags: str, is_new: bool = False) -> tuple[list[dict[str, Any]], str | None]:
        """The steps, and why the update would fail. Nothing is written, not even the salt that a stack file lacks."""
        with tempfile.TemporaryDirectory() as name:
            file, environment = self.workspace.stack_file(stack), self._environment
            (copy := Path(name, "stacks", file.name)).parent.mkdir()
            shutil.copyfile(file, copy)
            if is_new:
                environment = environment | {backend.VARIABLE: Path(name).as_uri()}
                project = {
                    "name": backend.project(self.workspace)["name"],
                    "runtime": "python",
                    "stackConfigDir": "stacks",
                }
                Path(name, PROJECT_FILE).write_text(json.dumps(project))
                self._run(["stack", "init", stack, "--no-select"], Path(name), environment)
            else:
                environment = environment | {backend.VARIABLE: stacks.home_of(self.workspace, stack)}
            arguments = ["preview", "--stack", stack, "--json", f"--config-file={copy}", *flags]
            done = self._run(arguments, self.workspace.root, environment)
        try:
            digest = json.loads(done.stdout)
        except ValueError:
            digest = {}
        errors = [each["message"] for each in digest.get("diagnostics", ()) if each.get("severity") == "error"]
        errors = [aws_errors.explain(message) or _tidy(message) for message in errors]
        return digest.get("steps", []), _failure(errors, done.stderr, stack) if done.returncode else None

    def update(
        self, verb: str, stack: str, on_step: OnStep, variables: Mapping[str, str] = {}, flags: Sequence[str] = ()
    ) -> None:
        """`pulumi up` or `pulumi destroy`. The guards are in the provider, so a preview would only take time."""
        command = ["pulumi", verb, "--stack", stack, "--yes", "--skip-preview", "--json", *flags]
        errors: list[str] = []
        with (
            tempfile.TemporaryFile("w+") as stderr,
            subprocess.Popen(
                [*command, "--non-interactive", "--color=never"],
                cwd=self.workspace.root,
                env={**self._environment, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,  # Ctrl-C must reach the engine once, and its plugins not at all.
            ) as process,
        ):
            assert process.stdout
            interrupted = False
            while True:
                try:
                    for line in process.stdout:
                        _handle(line, on_step, errors)
                    process.wait()
                    break
                except KeyboardInterrupt:  # The first lets running steps end; a second stops at once.
                    interrupted = True
                    process.send_signal(signal.SIGINT)
            stderr.seek(0)
            if interrupted:
                raise KeyboardInterrupt
            if process.returncode:
                raise TpiError(_failure(errors, stderr.read(), stack))


def _handle(line: str, on_step: OnStep, errors: list[str]) -> None:
    try:
        event: dict[str, Any] = json.loads(line)
    except ValueError:
        return
    if (step := event.get("resourcePreEvent", {}).get("metadata")) and step["op"] != "same":
        on_step(step["op"], step["type"], step["urn"].rpartition("::")[2])
    if (diagnostic := event.get("diagnosticEvent")) and diagnostic["severity"] == "error":
        errors.append(aws_errors.explain(diagnostic["message"]) or _tidy(diagnostic["message"]))


def _tidy(message: str) -> str:
    message = re.sub(r"<\{%.*?%\}>", "", message).strip()
    message = re.sub(r"^\d+ errors? occurred:\s+\* ", "", message.removeprefix("error: "))
    return re.sub(r"^(error: |rpc error: code = \w+ desc = |an unhandled error occurred: )+", "", message)


def _failure(errors: list[str], stderr: str, stack: str) -> str:
    if "currently locked" in stderr:
        return (
            f"Another update of '{stack}' is running, or was killed.\n{_tidy(stderr).splitlines()[-1].strip()}\n"
            f'If that process is gone: eval "$(tpi env)"; pulumi cancel --stack {stack}'
        )
    specific = [error for error in errors if not re.fullmatch(r"(update|destroy|preview) failed", error)]
    return "\n".join(dict.fromkeys(specific)) or _tidy(stderr) or "Pulumi failed and gave no reason."
