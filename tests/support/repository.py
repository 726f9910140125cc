"""A workspace in a git repository, for the tests of plans and of GitHub's workflow."""

import json

from typer.testing import CliRunner

from tests.support.client import Client, git
from tpi.cli.main import app
from tpi.errors import TpiError
from tpi.workspace.folder import Workspace


class Repository(Client):
    """A workspace in a folder of a git repository. Its commands run in this process, which is quicker."""

    def commit(self):
        git(self.cwd, "add", "--all")
        git(self.cwd, "commit", "--quiet", "--allow-empty", "-m", "x")

    def tpi(self, *arguments, status=0):
        done = CliRunner().invoke(app, arguments)
        if isinstance(done.exception, TpiError):
            assert done.exception.exit_status == status, done.exception
            return str(done.exception)
        assert done.exit_code == status, (done.output, done.exception)
        return done.stdout

    def plan(self, *arguments, status=0):
        return json.loads(self.tpi("plan", "--base", "HEAD", "--json", *arguments, status=status))

    def entry(self, status=0):
        (entry,) = self.plan(status=status)["stacks"]
        return entry


def new_repository(folder, monkeypatch):
    """With one commit. The workspace is the current folder."""
    git(folder, "init", "--quiet", "--initial-branch=main")
    monkeypatch.chdir(Workspace.create(folder / "gpu").root)
    repository = Repository(folder / ".git/home", folder / "gpu")
    repository.commit()
    return repository
