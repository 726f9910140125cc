"""The settings behind the workflow, through the real `gh`."""

import json
import os
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.support.github import APPROVALS, ENVIRONMENT, POLICIES, RULES, GitHub

pytestmark = pytest.mark.e2e

IN_ENVIRONMENT, IN_REPOSITORY = f"{ENVIRONMENT}/secrets/TPI_SSH_KEY", "actions/secrets/TPI_SSH_KEY"


@pytest.fixture
def github(tools, monkeypatch):
    with (stand_in := GitHub()).serving() as variables:
        for name, value in {**variables, "PATH": f"{tools}:{os.environ['PATH']}", "RUNNER_ENVIRONMENT": ""}.items():
            monkeypatch.setenv(name, value)
        yield stand_in


def set_up(repo):
    return json.loads(repo.tpi("--no-input", "github", "setup", "--json"))["public_key"]


def test_the_key_is_stored_last_in_an_environment_that_only_reviewed_merges_reach(repo, github):
    refusal = repo.tpi("github", "check", status=1)
    assert "'tpi' is not limited to 'main'" in refusal
    assert "merged into 'main' has been approved" in refusal

    assert set_up(repo).startswith("ssh-ed25519 ")
    assert github.changes == [
        ("PUT", ENVIRONMENT),
        ("POST", POLICIES),
        ("POST", "rulesets"),
        ("PUT", APPROVALS),
        ("PUT", IN_ENVIRONMENT),
    ]
    assert github.things[APPROVALS] == {"can_approve_pull_request_reviews": False}
    repo.tpi("github", "check")
    assert (set_up(repo), len(github.changes)) == (None, 5)


LOOSENINGS = {
    "a tag": lambda things: things[POLICIES]["branch_policies"][0].update(type="tag"),
    "a pattern": lambda things: things[POLICIES]["branch_policies"].append({"id": 7, "name": "*", "type": "branch"}),
    "any branch": lambda things: things[ENVIRONMENT].update(deployment_branch_policy=None),
    "a disabled ruleset": lambda things: things[RULES].clear(),
    "no approval": lambda things: things[RULES][-1]["parameters"].update(required_approving_review_count=0),
    "a stale approval": lambda things: things[RULES][-1]["parameters"].update(
        dismiss_stale_reviews_on_push=False, require_last_push_approval=False
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOSENINGS)
def test_a_loosened_setting_stops_the_workflow_and_costs_the_key(repo, github, name):
    first = set_up(repo)
    LOOSENINGS[name](github.things)
    assert "could become root" in repo.tpi("github", "check", status=1)
    assert set_up(repo) not in (None, first)
    repo.tpi("github", "check")


def test_a_secret_of_the_whole_repository_is_deleted_and_reviewers_are_kept(repo, github):
    rule = {"type": "required_reviewers", "reviewers": [{"type": "Team", "reviewer": {"id": 3}}]}
    github.things |= {IN_REPOSITORY: {"name": "TPI_SSH_KEY"}, ENVIRONMENT: {"protection_rules": [rule]}}
    assert set_up(repo)
    assert github.things[ENVIRONMENT]["reviewers"] == [{"type": "Team", "id": 3}]
    assert (IN_REPOSITORY in github.things, IN_ENVIRONMENT in github.things) == (False, True)


def test_a_clone_may_have_several_remotes(repo, github, monkeypatch):
    monkeypatch.delenv("GH_REPO")
    for name, owner in {"upstream": "lab", "mine": "ada"}.items():
        subprocess.run(["git", "remote", "add", name, f"http://github.localhost/{owner}/gpu"], cwd=repo.cwd, check=True)
    assert set_up(repo)
    assert IN_ENVIRONMENT in github.things


def test_no_key_is_stored_without_consent_the_right_or_rules_that_hold(repo, github):
    assert "--no-input" in repo.tpi("github", "setup", status=2)
    github.things[""]["permissions"]["admin"] = False
    assert "Only an admin of lab/gpu" in repo.tpi("--no-input", "github", "setup", status=1)
    assert not github.changes
    github.things[""]["permissions"]["admin"], github.enforces_rulesets = True, False
    assert "No ruleset" in repo.tpi("--no-input", "github", "setup", status=1)
    assert IN_ENVIRONMENT not in github.things


def test_a_self_hosted_runner_must_be_new_for_each_job(repo, github, monkeypatch):
    set_up(repo)
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "self-hosted")
    assert "a new machine" in repo.tpi("github", "check", status=1)
    monkeypatch.setenv("TPI_RUNNER_IS_EPHEMERAL", "true")
    repo.tpi("github", "check")


def test_the_workflow_checks_before_it_takes_the_role_or_the_key(repo):
    repo.tpi("init")
    jobs = YAML().load(repo.cwd.parent / ".github/workflows/tpi.yml")["jobs"]
    assert [name for name, job in jobs.items() if "environment" in job] == ["apply"]
    steps = [json.dumps(step) for step in jobs["apply"]["steps"]]
    checked = next(number for number, step in enumerate(steps) if "tpi github check" in step)
    assert not any("secrets." in step or "role-to-assume" in step for step in steps[: checked + 1])

    (probe,) = jobs[jobs["apply"]["needs"]]["steps"]
    assert probe["if"] == "env.IS_EXPOSED == 'true'"
    done = subprocess.run(["bash", "-c", probe["run"]], capture_output=True, text=True)
    assert (done.returncode, "tpi github setup" in done.stdout) == (1, True)
