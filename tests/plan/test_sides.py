"""What a plan takes to have changed between a commit and the files."""

import json

from tests.support.client import git, public_key, write_files
from tpi.formats import resource_types
from tpi.remote import keys
from tpi.spec.stack_file import StackFile
from tpi.workspace import applied, stacks


def test_comments_salts_and_defaults_are_no_change(train):
    train.edit_stack("train", instance_type="8xh200", deletion_protection=False)
    with (train.cwd / "stacks/Pulumi.train.yaml").open("a") as file:
        file.write("# For the big run.\nencryptionsalt: v1:abc\n")
    assert train.plan()["status"] == "UNCHANGED"


def test_what_was_merged_after_the_branch_began_is_not_shown_as_undone(train):
    git(train.cwd, "branch", "mine")
    train.edit_stack("train", nodes=8)
    train.commit()
    git(train.cwd, "switch", "--quiet", "mine")
    assert train.tpi("plan", "--base", "main").endswith("No changes.\n")


def test_a_file_that_an_earlier_tpi_let_in_opens_and_can_be_mended(repo):
    users = {"ada": {"keys": keys.own_key()}, "bob": {"keys": [keys.own_key(), public_key("bob")]}}
    repo.edit_stack("dev", instance_type="1xH100", nodes=2, name="Ours", users=users, slurm={"Nonsense": 1})
    write_files(repo.cwd, {"tpi.yaml": json.dumps({"defaults": {"users": users}})})
    repo.commit()
    spec = StackFile(repo.cwd / "stacks/Pulumi.dev.yaml").cluster(as_stored=True)
    outputs = {resource_types.IDENTITY: {"uuid": "u"}, resource_types.GUARD: {"applied": applied.to_input(spec)}}
    state = stacks.Stack("dev", resources=[{"type": kind, "outputs": its} for kind, its in outputs.items()])
    assert applied.from_stack(state).spec.users.keys() == {"ada", "bob"}
    assert "Ours" in repo.tpi("cluster", "info", "dev")
    assert '"dev"' in repo.tpi("me", "sshkey", "list", "--json")
    assert "opens the account 'bob'" in repo.tpi("me", "sshkey", "add", public_key("bob"), status=2)

    assert "Slurm has no such setting" in repo.entry(status=1)["refused"][0]
    repo.edit_stack("dev", users=users | {"bob": {"keys": public_key("bob")}}, slurm=None)
    entry = repo.entry()
    assert (entry["change"], len(entry["access"])) == ("update", 1)
