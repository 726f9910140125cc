"""Commands that need no cluster."""

import pytest

from tests.support.client import Client, write_files


@pytest.fixture
def tpi(tmp_path):
    return Client(tmp_path)


def test_job_init_never_overwrites(tpi):
    assert [tpi("job", "init").out for _ in range(2)] == ["tp.config.toml\n", "tp.config1.toml\n"]
    assert tpi("job", "init", "train").out == "train.tp.toml\n"
    (tpi.cwd / "train.tp.toml").write_text("mine")
    assert "exists" in tpi("job", "init", "train", status=1).err
    assert (tpi.cwd / "train.tp.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("cluster create 8xH10", 2, "Did you mean '8xH100'?"),
        ("cluster create", 2, "instance_type: this key is required"),
        ("cluster create 1xH100 -n 0", 2, "nodes = 0"),
        ("cluster create 1xH100 --name My_Box", 2, "Did you mean 'my-box'?"),
        ("cluster create 1xH100 --provider locale", 2, "Did you mean 'local'?"),
        ("cluster create 1xH100 -i missing.pub", 2, "missing.pub: cannot be read"),
        ("cluster info nothing", 1, "There is no cluster 'nothing'"),
        ("cluster info *", 2, "cannot be an id"),
        ("cluster destroy nothing --no-input", 1, "There is no cluster 'nothing'"),
        ("job push missing.toml", 2, "missing.toml: cannot be read"),
        ("job push .", 2, "nor a main.py"),
        ("job info ../x", 2, "not a job's id"),
        ("job info j-000000000000", 1, "No cluster has a job"),
        ("job listen j-000000000000 --tail -1", 2, "--tail"),
        ("ssh nothing-0", 1, "There is no node or cluster"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tpi, arguments, status, message):
    refused = tpi(*arguments.split(), status=status)
    assert message in refused.err
    assert refused.out == ""
    assert list(tpi.home.glob("**/Pulumi.*.yaml")) == []


def test_empty_lists_are_json_too(tpi):
    assert tpi.json("cluster", "list") == tpi.json("job", "ls") == []


def test_one_broken_stack_file_does_not_hide_the_others(tpi):
    tpi("init")
    tpi.edit_stack("good", instance_type="1xH100")
    write_files(tpi.cwd, {"stacks/Pulumi.bad.yaml": "config: ["})
    bad, good = tpi.json("cluster", "list")
    assert (good["status"], good["reason"], good["nodes"][0]["name"]) == ("PENDING", None, "good-0")
    assert "not valid YAML" in bad["reason"]


def test_completion_offers_commands_and_clusters(tpi):
    tpi("init")
    tpi.edit_stack("train", instance_type="1xH100")
    for words, offered in [("tpi job pu", ["push", "pull"]), ("tpi cluster info tr", ["train"])]:
        shell = tpi.but(_TPI_COMPLETE="complete_bash", COMP_WORDS=words, COMP_CWORD=len(words.split()) - 1)
        assert shell().out.split() == offered
