"""The skill and the workflows that `tpi init` writes."""

import pytest
from ruamel.yaml import YAML

from tests.support.client import REPOSITORY, write_files
from tpi.plan.render import MARK

# Stands for GitHub's CLI. It keeps one pull request's comments in a folder, and answers with the real jq.
GH = """#!/bin/bash
case "$*" in
  "run download"*) mkdir -p plan; cp made plan/plan.md;;
  *POST*) cp comment.md "comments/$((100 + $(ls comments | wc -l)))";;
  *PATCH*) cp comment.md "comments/${5##*/}";;
  *pulls*) echo '[{"number": 6, "head": {"sha": "other"}}, {"number": 7, "head": {"sha": "abc"}}]' | jq "$5";;
  *issues/7/comments*) for id in $(ls comments); do
    jq -Rs --argjson id "$id" \\
      '{$id, body: ., user: {login: (if $id < 100 then "eve" else "github-actions[bot]" end)}}' \\
      "comments/$id"; done | jq -s "$5";;
  *) exit 1;;
esac
"""


def test_init_writes_at_the_top_of_the_repository_and_overwrites_nothing(repo):
    repo.tpi("init")
    workflow = repo.cwd.parent / ".github/workflows/tpi.yml"
    assert YAML().load(workflow)["defaults"]["run"]["working-directory"] == "gpu"
    assert (repo.cwd / ".agents/skills/tpi/SKILL.md").read_text() == (REPOSITORY / "SKILL.md").read_text()
    workflow.write_text("mine")
    repo.tpi("init")
    assert workflow.read_text() == "mine"


@pytest.mark.e2e
def test_the_workflows_pass_actionlint(repo, tools):
    repo.tpi("init")
    assert "Found 0 errors in 2 files" in repo.but(PATH=f"{tools}:/usr/bin:/bin").run(["actionlint", "-verbose"]).err


@pytest.mark.e2e
def test_the_workflow_keeps_one_comment_of_its_own(repo, tools):
    repo.tpi("init")
    (step,) = YAML().load(repo.cwd.parent / ".github/workflows/tpi-comment.yml")["jobs"]["comment"]["steps"]
    write_files(repo.cwd, {"gh": GH, "comments/1": f"{MARK} planted"})
    (repo.cwd / "gh").chmod(0o755)
    runner = repo.but(PATH=f"{repo.cwd}:{tools}:/usr/bin:/bin", GH_REPO="a/b", RUN=1, RUN_URL="url", COMMIT="abc")
    for plan, shown in (("first", "first"), ("long\n" + "x" * 70_000, "long\nIt is too long")):
        write_files(repo.cwd, {"made": f"{MARK}\n{plan}"})
        runner.run(["bash", "-eo", "pipefail", "-c", step["run"]])
        planted, ours = sorted((repo.cwd / "comments").iterdir())
        assert ours.read_text().startswith(f"{MARK}\n{shown}")
        assert planted.read_text().endswith("planted")
