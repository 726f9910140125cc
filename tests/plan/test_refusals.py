"""A plan refuses what the update would."""

import pytest

from tests.plan.samples import ADMIN, AWS, OWN
from tests.support.client import public_key


@pytest.mark.parametrize(
    ("stack", "edit", "message"),
    [
        ("train", {"provider": "local", "aws": None}, "would delete the homes and jobs"),
        ("train", {"aws": AWS | {"region": "us-west-2"}}, "To move, make another cluster"),
        ("train", {"nodes": 1}, "keeps for life"),
        ("train", {"nodez": 3}, "stacks/Pulumi.train.yaml:"),
        ("train", {"storage": "nowhere"}, "there is no stack 'nowhere'"),
        ("train", {"storage": "data"}, "can be attached only to clusters on local"),
        ("train", {"archive": "aws-us-east-1"}, "is a network"),
        ("train", {"idle_stop": "30m", "aws": AWS | {"purchase": "spot-once"}}, "cannot stop one-time spot"),
        ("train", {"deploys": "site/gone.py"}, "site/gone.py is not a file."),
        ("train", {"for_job": "j-aaaaaaaaaaaa", "archive": "data"}, "for_job: "),
        ("train", {"slurm": {"AccountingStoragePass": "a#b"}}, "AccountingStoragePass[0]: expected"),
        ("train", {"slurm": {"maxarraysiez": 5}}, "Slurm has no such setting. Did you mean 'MaxArraySize'?"),
        ("train", {"users": {"a": {"keys": ADMIN}, "b": {"keys": public_key("operator", "x")}}}, "also a key of 'a'"),
        ("train", {"aws": AWS | {"zone": "us-east-1f"}}, "has no subnets in us-east-1f"),
        ("data", {"size_gb": 50}, "storage only grows"),
        ("data", {"type": "object"}, "would delete its data"),
    ],
)
def test_what_pulumi_up_would_refuse_is_refused(train, stack, edit, message):
    train.edit_stack("data", "tpi:storage", size_gb=100)
    train.commit()
    train.edit_stack(stack, "tpi:storage" if stack == "data" else "tpi:cluster", **edit)
    assert message in " ".join(train.entry(status=1)["refused"])
    assert str(train.cwd) not in train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=4)


def test_a_key_of_one_slurm_is_held_to_the_nodes_version(repo):
    repo.edit_stack("new", instance_type="1xH100", slurm={"slurmctldplugstack": "x"})
    assert "only Slurm 22.05 (Debian 12) has this" in repo.entry(status=1)["refused"][0]
    repo.edit_stack("new", **OWN)
    assert "Whether the nodes have Slurm 22.05" in repo.entry()["unknown"][0]


def test_an_archive_cannot_be_mounted_elsewhere(repo):
    repo.edit_stack("old", "tpi:storage", type="object")
    repo.edit_stack("a", instance_type="1xH100", archive="old")
    repo.commit()
    repo.edit_stack("b", instance_type="1xH100", storage="old:ro")
    assert "'old' is the archive of 'a'" in repo.plan("b", status=1)["stacks"][0]["refused"][0]
