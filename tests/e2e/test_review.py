"""Plans against the state, drift, the policy under plain Pulumi, and what a merge applies."""

import pytest

from tests.support.client import gate, git, in_a_workspace, new_key, write_files

pytestmark = [pytest.mark.in_order, pytest.mark.slow]

DEPLOY = """from pyinfra.operations import files, server
files.put(src="site/motd", dest="/etc/motd")
server.shell(commands="true")
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    client = in_a_workspace(tmp_path_factory.mktemp("review"))
    git(client.cwd, "init", "--quiet")
    commit(client)
    yield client
    client.clean_up()


def commit(client):
    git(client.cwd, "add", "--all")
    git(client.cwd, "commit", "--quiet", "--allow-empty", "-m", "x")


def merge(client, status=0):
    commit(client)
    results = client.json("apply", "--base", "HEAD~", "--no-input", status=status)
    commit(client)
    return [(each["id"], each["status"]) for each in results]


def entries(client, *arguments, status=0):
    return {entry["id"]: entry for entry in client.json("plan", *arguments, status=status)["stacks"]}


def test_a_merge_creates_storage_before_the_cluster_that_needs_it(team):
    write_files(team.cwd, {"site/tools.py": DEPLOY, "site/motd": "welcome\n"})
    users = {"bob": {"keys": new_key(team.home / "bob")}}
    team.edit_stack("app", instance_type="2xH100", nodes=2, storage="work", deploys="site/tools.py", users=users)
    team.edit_stack("work", "tpi:storage", size_gb=1)
    commit(team)
    planned = entries(team)
    assert planned["app"]["unknown"] == ["What the engine would do, until work is up."]
    assert "tpi:index:StorageData" in [resource["type"] for resource in planned["work"]["resources"]]
    assert (git(team.cwd, "status", "--porcelain"), list(team.home.glob("**/.pulumi/stacks/*/*.json"))) == ("", [])

    assert "would be lost with this runner" in team("apply", "--from-ci", "--no-input", status=1).err
    assert "Pass --no-input" in team("apply", status=2).err
    assert [each["id"] for each in team.json("apply", "--base", "HEAD~", "--no-input")] == ["work", "app"]
    commit(team)
    assert team("plan", "--detailed-exitcode").out == "No changes.\n"


def test_a_plan_names_the_jobs_that_it_hits_and_changes_nothing(team, project):
    bob = team.but(TPI_SSH_KEY=team.home / "bob")
    first, second = (client.running(project, [gate("never")]) for client in (bob, team))
    before = team.state("app")
    team.edit_stack("app", nodes=1, jumphost=True, users=None)
    write_files(team.cwd, {"site/motd": "hello\n"})
    (entry,) = entries(team, "--detailed-exitcode", status=3).values()
    assert {job["id"]: job["effect"] for job in entry["jobs"]} == {
        first: "is canceled",
        second: "has the update refused until it ends",
    }
    assert entry["node_configuration"].endswith("-welcome\n+hello")
    assert {"operation": "delete", "type": "tpi:local:Node", "name": "app-1", "properties": []} in entry["resources"]
    assert team.state("app") == before
    git(team.cwd, "checkout", ".")
    for job in (first, second):
        team("job", "cancel", job, "--wait")


def test_a_live_stack_cannot_lose_its_file(team):
    git(team.cwd, "mv", "stacks/Pulumi.work.yaml", "stacks/Pulumi.files.yaml")
    team.edit_stack("app", storage="files")
    for against in ([], ["--base", "HEAD"]):
        (refusal,) = entries(team, "work", *against, status=1)["work"]["refused"]
        assert "Restore stacks/Pulumi.work.yaml, run `tpi storage destroy work`" in refusal
    assert "Nothing was applied" in team("apply", "--no-input", status=1).err
    git(team.cwd, "reset", "--hard")

    (team.cwd / "stacks/Pulumi.app.yaml").unlink()  # As CI sees a cluster that someone made and never committed.
    commit(team)
    assert merge(team) == [("app", "SKIPPED")]
    git(team.cwd, "reset", "--hard", "HEAD~3")


def test_drift_on_nodes_is_found_and_a_refresh_repairs_it(team):
    by_hand = "echo intruder >> /etc/tpi/keys/bob; echo defaced > /etc/motd; systemctl stop slurmd"
    team.ssh("app-1", f"sudo sh -c '{by_hand}'")
    entry = entries(team, "app", "--drift")["app"]
    assert entry["unknown"] + entry["drift"] == [
        "app-1: /etc/motd",
        "app-1: the state of accounts",
        "app-1: the state of slurmd",
    ]
    team.up("app", "--refresh")
    assert team.ssh("app-1", "cat /etc/motd; ! grep intruder /etc/tpi/keys/bob") == "welcome"
    assert team("plan", "--drift", "--detailed-exitcode").out == "No changes.\n"


def test_plain_pulumi_up_keeps_to_the_policy(team):
    write_files(team.cwd, {"policy.yaml": "max_workspace_cost_per_hour: 10\nallowed_types: 2xH100\n"})
    before = team.state("app")
    team.edit_stack("app", price_per_node_hour=6, instance_type="8xH100")
    refused = team.up("app", status=None).text
    assert "allowed_types: 8xH100 is not among 2xH100" in refused
    assert "the workspace would cost $12.00, which is more than $10.00" in refused
    assert team.state("app") == before
    git(team.cwd, "checkout", ".")
    assert "allowed_types" in team("cluster", "create", "1xH100", "--no-input", status=1).err
    assert "Cost for 1 x 2xH100: free" in team("cluster", "create", "2xH100", status=2).err
    assert git(team.cwd, "status", "--porcelain") == "?? policy.yaml\n"


def test_a_merge_neither_starts_nor_recreates_a_cluster(team):
    team("cluster", "stop", "app")
    team.edit_stack("app", nodes=3)
    assert "Start 'app' first" in team("plan", status=1).out
    team.edit_stack("app", nodes=2, users=None)
    assert merge(team) == [("app", "APPLIED")]
    assert not any(team.machines("app").running().values())

    team("cluster", "destroy", "app", "--no-input")
    team.edit_stack("app", nodes=3)
    assert merge(team) == []
    team.pulumi("stack", "rm", "--yes", "--preserve-config", "app")
    assert merge(team) == [("app", "SKIPPED")]
    assert team.json("cluster", "info", "app")["status"] == "PENDING"
