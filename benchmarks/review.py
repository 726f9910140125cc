"""Planning."""

from collections.abc import Iterator

from benchmarks.bench import Result, report, run, timed, tpi, workspace
from tpi.remote import keys
from tpi.workspace.engine import Engine
from tpi.workspace.folder import Workspace

STACKS = 50


def plan() -> Iterator[Result]:
    with workspace() as folder:
        here, users = Workspace(folder), "".join(f"      u{n}: {{keys: ['{keys.own_key()}']}}\n" for n in range(10))

        def write(nodes: int) -> None:
            for number in range(STACKS):
                table = f"    instance_type: 8xH200\n    nodes: {nodes}\n    name: Team {number}\n    users:\n{users}"
                here.stack_file(f"c{number}").write_text(f"config:\n  tpi:cluster:\n{table}")

        write(2)
        for command in (["init"], ["add", "stacks"], ["-c", "user.name=tpi", "-c", "user.email=", "commit", "-m", "x"]):
            run("git", *command)
        write(4)
        assert len(report("plan", "--base", "HEAD")["stacks"]) == STACKS
        ours = [timed(tpi, "plan", "--base", "HEAD", "--format", "markdown") for _ in range(7)]
        Engine(here).create_stack("c0")
        theirs = [timed(Engine(here).call, "preview", "--stack", "c0") for _ in range(3)]
        for number in range(STACKS):
            here.stack_file(f"c{number}").unlink()
    yield Result(f"`plan --base` of {STACKS} changed stacks", "s", 2, ours, "`pulumi preview` of one of them", theirs)
