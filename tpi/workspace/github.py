"""The GitHub settings that keep the workflow's key and role from anyone who can merely push a branch.

A branch can change any workflow, so no line in one protects a secret. Only an environment that admits the default
branch alone does, and only while that branch takes nothing but reviewed pull requests.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tpi.errors import NotFound, TpiError
from tpi.text import Confirm, Say

ENVIRONMENT, SECRET = "tpi", "TPI_SSH_KEY"

GitHubJson = Any  # What GitHub's REST API takes and gives.

_ADMIN_ROLE = 5
_RULESET = {
    "name": "tpi: reviewed merges",
    "target": "branch",
    "enforcement": "active",
    "conditions": {"ref_name": {"include": ["~DEFAULT_BRANCH"], "exclude": []}},
    # The repository's admins could switch the rule off anyway, and a team of one has nobody to approve.
    "bypass_actors": [{"actor_id": _ADMIN_ROLE, "actor_type": "RepositoryRole", "bypass_mode": "always"}],
    "rules": [
        {"type": "deletion"},
        {"type": "non_fast_forward"},
        {
            "type": "pull_request",
            "parameters": {
                "required_approving_review_count": 1,
                "dismiss_stale_reviews_on_push": True,
                "require_last_push_approval": True,
                "require_code_owner_review": False,
                "required_review_thread_resolution": False,
            },
        },
    ],
}


class Repository:
    """The repository that GitHub's CLI finds for a folder."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("gh"):
            raise TpiError("This needs GitHub's CLI: install `gh`, and run `gh auth login`.")
        self._folder = folder
        found = json.loads(self._gh("api", "repos/{owner}/{repo}"))
        self.name: str = found["full_name"]
        self.branch: str = found["default_branch"]
        self.is_admin: bool = found.get("permissions", {}).get("admin", False)

    def _gh(self, *arguments: str, stdin: str = "") -> str:
        done = subprocess.run(["gh", *arguments], cwd=self._folder, input=stdin, capture_output=True, text=True)
        if done.returncode:
            kind = NotFound if "HTTP 404" in done.stderr else TpiError
            raise kind(f"`gh {' '.join(arguments)}` failed: {done.stderr.strip()}")
        return done.stdout

    def get(self, path: str) -> GitHubJson:
        """What the API has at a path below the repository. None if there is no such thing."""
        try:
            return json.loads(self._gh("api", f"repos/{self.name}/{path}?per_page=100"))
        except NotFound:
            return None

    def send(self, method: str, path: str, body: object) -> None:
        self._gh("api", f"repos/{self.name}/{path}", f"--method={method}", "--input=-", stdin=json.dumps(body))

    def delete(self, path: str) -> None:
        self._gh("api", f"repos/{self.name}/{path}", "--method=DELETE")

    def store_key(self, private_key: str) -> None:
        self._gh("secret", "set", SECRET, f"--repo={self.name}", f"--env={ENVIRONMENT}", stdin=private_key)


def _admitted(repository: Repository) -> list[GitHubJson] | None:
    """The branches and tags that may use the environment. None if it has no such list."""
    environment = repository.get(f"environments/{ENVIRONMENT}") or {}
    if not (environment.get("deployment_branch_policy") or {}).get("custom_branch_policies"):
        return None
    return list(repository.get(f"environments/{ENVIRONMENT}/deployment-branch-policies")["branch_policies"])


def _is_the_default(policy: GitHubJson, repository: Repository) -> bool:
    return (policy["name"], policy.get("type", "branch")) == (repository.branch, "branch")


def _admits_only_the_default(repository: Repository) -> bool:
    policies = _admitted(repository) or []
    return len(policies) == 1 and _is_the_default(policies[0], repository)


def _requires_review(repository: Repository) -> bool:
    """Whether the default branch takes only pull requests that were approved after their last push."""
    rules = repository.get(f"rules/branches/{quote(repository.branch, safe='')}") or []
    reviews = [rule["parameters"] for rule in rules if rule["type"] == "pull_request"]
    return any(
        review["required_approving_review_count"]
        and (review["dismiss_stale_reviews_on_push"] or review["require_last_push_approval"])
        for review in reviews
    )


def check(repository: Repository) -> None:
    """Raise if a branch could get at the key, as far as a workflow's own token can see."""
    faults = []
    if not _admits_only_the_default(repository):
        faults.append(f"The environment '{ENVIRONMENT}' is not limited to '{repository.branch}'.")
    if not _requires_review(repository):
        faults.append(f"No ruleset requires that what is merged into '{repository.branch}' has been approved.")
    if faults:
        remedy = f"Anyone who can push to {repository.name} could become root on its clusters. Run `tpi github setup`."
        raise TpiError("\n".join([*faults, remedy]))
    if os.environ.get("RUNNER_ENVIRONMENT") == "self-hosted" and os.environ.get("TPI_RUNNER_IS_EPHEMERAL") != "true":
        raise TpiError(
            "Any branch can run a job on this self-hosted runner, and leave something there that takes the key. "
            "Give each job a new machine, and then set the variable TPI_RUNNER_IS_EPHEMERAL to true."
        )


def set_up(repository: Repository, confirm: Confirm, say: Say) -> str | None:
    """Make the settings that `check` asks for. Gives the public half of the workflow's key, if it made one.

    A key that a branch could have read is replaced.
    """
    if not repository.is_admin:
        raise TpiError(f"Only an admin of {repository.name} on GitHub can change its settings.")
    is_limited, is_reviewed = _admits_only_the_default(repository), _requires_review(repository)
    can_approve = repository.get("actions/permissions/workflow")["can_approve_pull_request_reviews"]
    in_repository = bool(repository.get(f"actions/secrets/{SECRET}"))
    in_environment = bool(repository.get(f"environments/{ENVIRONMENT}/secrets/{SECRET}"))
    was_exposed = in_repository or (in_environment and (can_approve or not is_limited or not is_reviewed))
    needs_key = was_exposed or not in_environment

    changes = {
        f"Limit the environment '{ENVIRONMENT}' to the branch '{repository.branch}'.": not is_limited,
        f"Require an approved pull request for '{repository.branch}', of all but admins.": not is_reviewed,
        "Stop workflows from approving pull requests.": can_approve,
        f"Delete the secret {SECRET} that is there, since any branch can get at it.": was_exposed,
        f"Make an SSH key, and keep it only in the environment's secret {SECRET}.": needs_key,
    }
    if not (due := [f"  {change}" for change, is_due in changes.items() if is_due]):
        say(f"{repository.name} is set up already.")
        return None
    confirm("\n".join([f"In {repository.name}:", *due, "Do this?"]))

    if was_exposed:  # First, so that a run which fails later does not leave the old key looking safe.
        if in_environment:
            repository.delete(f"environments/{ENVIRONMENT}/secrets/{SECRET}")
        if in_repository:
            repository.delete(f"actions/secrets/{SECRET}")
        say("Take the old key out of every cluster's `admins`: anyone who could push a branch may have a copy.")
    if not is_limited:
        _limit_environment(repository)
    if not is_reviewed:
        _require_review(repository)
    if can_approve:
        repository.send("PUT", "actions/permissions/workflow", {"can_approve_pull_request_reviews": False})
    check(repository)  # Some of GitHub's plans accept a setting and do not enforce it.
    return _new_key(repository) if needs_key else None


def _limit_environment(repository: Repository) -> None:
    path = f"environments/{ENVIRONMENT}"
    if _admitted(repository) is None:
        by_name = {"protected_branches": False, "custom_branch_policies": True}
        repository.send("PUT", path, {**_protections(repository.get(path) or {}), "deployment_branch_policy": by_name})
    policies = _admitted(repository) or []
    for policy in policies:
        if not _is_the_default(policy, repository):
            repository.delete(f"{path}/deployment-branch-policies/{policy['id']}")
    if not any(_is_the_default(policy, repository) for policy in policies):
        repository.send("POST", f"{path}/deployment-branch-policies", {"name": repository.branch, "type": "branch"})


def _require_review(repository: Repository) -> None:
    """Add tpi's ruleset. Names are unique, so an earlier run's that was disabled or loosened is put right."""
    for ruleset in repository.get("rulesets") or []:
        if (ruleset["name"], ruleset["source_type"]) == (_RULESET["name"], "Repository"):
            repository.send("PUT", f"rulesets/{ruleset['id']}", _RULESET)
            return
    repository.send("POST", "rulesets", _RULESET)


def _protections(environment: GitHubJson) -> GitHubJson:
    """Its reviewers and wait, in the form in which an update keeps them."""
    kept: GitHubJson = {}
    for rule in environment.get("protection_rules", []):
        if rule["type"] == "wait_timer":
            kept["wait_timer"] = rule["wait_timer"]
        elif rule["type"] == "required_reviewers":
            kept["reviewers"] = [{"type": each["type"], "id": each["reviewer"]["id"]} for each in rule["reviewers"]]
            kept["prevent_self_review"] = rule.get("prevent_self_review", False)
    return kept


def _new_key(repository: Repository) -> str:
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "key")
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "github-actions", "-f", str(key)]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        repository.store_key(key.read_text(encoding="ascii"))
        return key.with_suffix(".pub").read_text(encoding="ascii").strip()
