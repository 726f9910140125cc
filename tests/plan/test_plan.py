"""Plans against a commit, which need no engine. tests/e2e/test_review.py has those against the state."""

import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.client import git, public_key, write_files
from tpi import text
from tpi.formats import resource_types
from tpi.plan import redaction, render
from tpi.remote import keys
from tpi.remote.keys import fingerprint
from tpi.spec.stack_file import StackFile
from tpi.workspace import applied, stacks

ADMIN = public_key("operator")
AWS = {"region": "us-east-1", "ssh_from": ["203.0.113.7"]}
TRAIN = {"provider": "aws", "instance_type": "8xH200", "nodes": 2, "admins": [ADMIN], "aws": AWS}
OWN = {"provider": "ssh", "instance_type": "8xH200", "admins": [ADMIN], "ssh": {"hosts": ["a", "b"]}}


@pytest.fixture
def train(repo):
    repo.edit_stack("aws-us-east-1", "tpi:network", aws={"region": "us-east-1", "zones": ["us-east-1a"]})
    repo.edit_stack("train", **TRAIN)
    repo.commit()
    return repo


def test_a_resize_is_told_in_nodes_and_dollars(train):
    assert train.tpi("plan", "--base", "HEAD", "--detailed-exitcode").endswith("No changes.\n")
    train.edit_stack("train", nodes=4)
    shown = train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=3)
    assert shown.startswith("train: 2 → 4 x 8xH200\n")
    assert "before: $126.75 an hour, $92,529.39 a month (AWS's list price)" in shown
    assert "after: $253.39 an hour, $184,973.55 a month (AWS's list price)" in shown
    assert "train-2, train-3 are added" in shown
    assert "no state or credentials" in shown
    assert train.plan()["cost"]["after"] == {"per_hour": 253.4384, "per_month": 185_010.03, "left_out": []}


def test_a_plan_of_files_asks_aws_nothing_and_says_what_that_leaves_open(train, monkeypatch):
    monkeypatch.delattr("tpi.providers.aws.price_list.quote_once")
    train.edit_stack("train", instance_type="p4d.24xlarge", budget=10, aws=AWS | {"purchase": "spot"})
    entry = train.entry()
    assert (entry["status"], entry["cost"]["after"]["basis"]) == ("CHANGED", "unknown")
    assert "Without a price, its `budget` is refused." in entry["notes"]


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


@pytest.mark.parametrize(
    ("values", "price"),
    [
        (OWN, "$47.84 an hour, $34,923.20 a month (reference price, not spend)"),
        (OWN | {"instance_type": "64xCPU"}, "$1.92 an hour, $1,401.60 a month (reference price, not spend)"),
        (OWN | {"price_per_node_hour": "$1,000"}, "$2,000.00 an hour, $1,460,000.00 a month (the stack's price)"),
        (OWN | {"instance_type": "8xA100"}, "unknown"),
        (TRAIN | {"instance_type": "p4d.24xlarge"}, "unknown"),
        ({"instance_type": "8xH200"}, "free"),
        (
            {"provider": "ssh", "size_gb": 500, "ssh": {"host": "a", "clients": "b"}},
            "$0.07 an hour, $50.00 a month (ref",
        ),
        ({"provider": "ssh", "type": "object", "s3": {}}, "$20.00 a month for each TB stored (reference price"),
        ({"provider": "aws", "aws": {"region": "us-east-1"}}, "$300.00 a month for each TB stored (AWS's"),
    ],
)
def test_a_price_says_where_it_comes_from_and_only_a_real_one_counts(repo, values, price):
    repo.edit_stack("new", "tpi:cluster" if "instance_type" in values else "tpi:storage", **values)
    assert f"after: {price}" in repo.tpi("plan", "--base", "HEAD")
    assert "$0.00" not in repo.tpi("plan", "--base", "HEAD")
    assert repo.plan()["cost"]["after"]["per_hour"] == 2000 * ("price_per_node_hour" in values)


@pytest.mark.parametrize(
    ("edit", "effect", "risk"),
    [
        ({"nodes": 1, "jumphost": True}, "train-1 is deleted", "own disks of train-1,"),
        ({"instance_type": "8xH100"}, "train-0, train-1 are replaced", "own disks of train-0, train-1,"),
        ({"image": "ami-0123456789abcdef0"}, "train-jumphost, train-0, train-1 are replaced", "of train-jumphost"),
    ],
)
def test_lost_machines_and_their_data_are_named(train, edit, effect, risk):
    train.edit_stack("train", **edit)
    entry = train.entry()
    assert entry["effects"][0] == effect
    assert risk in entry["data_at_risk"][0]
    assert "Which running jobs" in entry["unknown"][0]


def test_access_is_listed_apart(train):
    old, new, eves = public_key("laptop"), public_key("desk"), public_key("eve")
    train.edit_stack(
        "train", deletion_protection=True, users={"ada": {"keys": old}, "bob": {"keys": public_key("bob")}}
    )
    train.commit()
    users = {"ada": {"keys": new, "sudo": True}, "eve": {"keys": eves}}
    train.edit_stack("train", deletion_protection=None, users=users, aws=AWS | {"ssh_from": "0.0.0.0/0"})
    entry = train.entry()
    assert entry["access"] == [
        "deletion protection is turned OFF",
        "user ada gains sudo",
        f"user ada gains the key {fingerprint(new)} (desk)",
        f"user ada loses the key {fingerprint(old)} (laptop)",
        "user bob is removed",
        "user eve is added",
        f"user eve gains the key {fingerprint(eves)} (eve)",
        "SSH is opened to 0.0.0.0/0, THE WHOLE INTERNET",
        "SSH is closed to 203.0.113.7/32",
    ]
    assert entry["settings"] == []
    assert entry["effects"] == ["the sessions and jobs of bob are ended. Their files stay"]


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


def test_a_file_that_was_wrong_already_is_still_refused(train):
    train.edit_stack("train", nodez=3)
    train.commit()
    assert "Did you mean 'nodes'?" in train.entry(status=1)["refused"][0]
    train.edit_stack("train", name="x")
    assert train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=4).endswith("1 stack refused.\n")


@pytest.mark.parametrize(
    ("edit", "policy"),
    [({"nodes": 1}, ""), ({"nodes": 4}, "max_workspace_cost_per_hour: 200"), ({"nodes": 4}, "max_cost: 200")],
)
def test_a_refused_edit_lists_nothing_as_happening(train, edit, policy):
    write_files(train.cwd, {"policy.yaml": policy})
    train.commit()
    train.edit_stack("train", users={"ada": {"keys": public_key("ada")}}, packages="htop", **edit)
    plan = train.plan(status=1)
    (entry,) = plan["stacks"]
    assert (entry["status"], entry["settings"][0]) == ("REFUSED", f"nodes: 2 → {edit['nodes']}")
    assert not any(entry[key] for key in ("effects", "data_at_risk", "access", "node_configuration", "unknown"))
    assert (entry["cost"]["after"], plan["cost"]["after"]) == (entry["cost"]["before"], plan["cost"]["before"])


def test_a_cluster_is_refused_with_the_new_storage_that_it_needs(repo):
    repo.edit_stack("data", "tpi:storage", size_gb="lots")
    repo.edit_stack("dev", instance_type="1xH100", storage="data")
    assert repo.plan(status=1)["stacks"][1]["refused"] == ["It needs 'data', which is refused."]


def test_the_last_admins_key_stays_and_a_wholly_new_list_is_called_out(repo):
    repo.edit_stack("dev", instance_type="1xH100", admins=[ADMIN], users={"ada": {"keys": ADMIN}})
    repo.commit()
    repo.edit_stack("dev", admins=None)
    assert "removes the last admin's key" in repo.entry(status=1)["refused"][0]
    repo.edit_stack("dev", admins=[public_key("next")])
    assert repo.entry()["access"][-1].startswith("NO ADMIN KEEPS ACCESS")
    repo.edit_stack("dev", admins=[public_key("next"), ADMIN])
    assert len(repo.entry()["access"]) == 1


def test_a_key_of_one_slurm_is_held_to_the_nodes_version(repo):
    repo.edit_stack("new", instance_type="1xH100", slurm={"preemptparameters": "min_exempt_priority=5"})
    assert "only Slurm 23.11 (Ubuntu 24.04) has this" in repo.entry(status=1)["refused"][0]
    repo.edit_stack("new", **OWN)
    assert "Whether the nodes have Slurm 23.11" in repo.entry()["unknown"][0]


def test_a_file_that_an_earlier_tpi_let_in_opens_and_can_be_mended(repo):
    users = {"ada": {"keys": keys.own_key()}, "bob": {"keys": [keys.own_key(), public_key("bob")]}}
    repo.edit_stack("dev", instance_type="1xH100", nodes=2, name="Ours", users=users, slurm={"Nonsense": 1})
    write_files(repo.cwd, {"tpi.yaml": json.dumps({"defaults": {"users": users}})})
    repo.commit()
    spec = StackFile(repo.cwd / "stacks/Pulumi.dev.yaml").cluster(as_stored=True)
    outputs = {resource_types.IDENTITY: {"uuid": "u"}, resource_types.GUARD: {"applied": applied.to_input(spec)}}
    state = stacks.Stack("dev", resources=[{"type": kind, "outputs": its} for kind, its in outputs.items()])
    assert applied.of(state).spec.users.keys() == {"ada", "bob"}
    assert "Ours" in repo.tpi("cluster", "info", "dev")
    assert '"dev"' in repo.tpi("me", "sshkey", "list", "--json")
    assert "opens the account 'bob'" in repo.tpi("me", "sshkey", "add", public_key("bob"), status=2)

    assert "Slurm has no such setting" in repo.entry(status=1)["refused"][0]
    repo.edit_stack("dev", users=users | {"bob": {"keys": public_key("bob")}}, slurm=None)
    entry = repo.entry()
    assert (entry["change"], len(entry["access"])) == ("update", 1)


def test_an_archive_cannot_be_mounted_elsewhere(repo):
    repo.edit_stack("old", "tpi:storage", type="object")
    repo.edit_stack("a", instance_type="1xH100", archive="old")
    repo.commit()
    repo.edit_stack("b", instance_type="1xH100", storage="old:ro")
    assert "'old' is the archive of 'a'" in repo.plan("b", status=1)["stacks"][0]["refused"][0]


def test_a_reservation_is_said_to_save_nothing(train):
    train.edit_stack(
        "train", idle_stop="1h", aws=AWS | {"purchase": "reservation", "reservation": "cr-0123456789abcdef0"}
    )
    assert "saves nothing" in train.entry()["effects"][-1]


def test_a_renamed_file_says_what_cannot_be_known_and_storage_in_use_cannot_go(train):
    train.edit_stack("data", "tpi:storage", size_gb=1)
    train.edit_stack("dev", instance_type="1xH100", storage="data")
    train.commit()
    (train.cwd / "stacks/Pulumi.data.yaml").rename(train.cwd / "stacks/Pulumi.sets.yaml")
    data, dev, sets = train.plan(status=1)["stacks"]
    assert (data["summary"], dev["status"], sets["change"]) == ("its file is renamed to sets", "REFUSED", "create")
    assert "run `tpi storage destroy data`" in data["unknown"][0]


def test_a_deploy_shows_as_a_diff_that_holds_no_secret_and_is_never_run(train):
    files = {"site/tools.py": "raise SystemExit('ran')\nA = 1\n", ".gitignore": "*.lic\n"}
    train.edit_stack("train", deploys="site/tools.py")
    write_files(train.cwd, files)
    train.commit()
    secrets = {
        "site/tools.py": "raise SystemExit('ran')\nA = 2\nWANDB_API_KEY = 'hunter2'\n",
        "site/pip.conf": "index-url = https://me:hunter2@example.com/\n",
        "site/id": "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n",
        "site/team.lic": "hunter2",
        "../outside": "hunter2",
    }
    write_files(train.cwd, secrets)
    (train.cwd / "site/link").symlink_to("../../outside")
    train.edit_stack("train", packages="htop", slurm={"AccountingStoragePass": "hunter2", "MaxArraySize": 5000})
    lines = train.entry()["node_configuration"].splitlines()
    assert {"-A = 1", "+A = 2", "+htop", "+MaxArraySize=5000", "+WANDB_API_KEY = (not shown)"} <= set(lines)
    for form in ("text", "markdown", "json"):
        assert "hunter2" not in train.tpi("plan", "--base", "HEAD", "--format", form)


@pytest.mark.parametrize(
    "line",
    [
        "password: S3CRET",
        "run('x --token S3CRET')",
        "'Authorization: Bearer S3CRET'",
        "k = 'hf_S3CRETabcdefghijk'",
        '{"WANDB_KEY": "S3CRET"}',
        'TOKEN = (\n    "S3CRET"\n)',
    ],
)
def test_lines_that_look_like_secrets(line):
    assert "S3CRET" not in redaction.hide(line)


@pytest.mark.parametrize(
    "line",
    [
        "pip install tokenizers==0.1 other",
        'user("a", password="", groups=["sudo"])',
        "if token == x:",
        "hf_hub_download_all()",
    ],
)
def test_code_that_only_resembles_a_secret_stays_readable(line):
    assert redaction.hide(line) == line


def test_a_change_to_the_program_is_a_change(train):
    write_files(train.cwd, {"stacks/__main__.py": "print()"})
    assert train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=3).startswith(
        "Program       stacks/__main__.py"
    )


def test_the_same_files_give_the_same_bytes_whatever_the_process(train):
    train.edit_stack("train", users={name: {"keys": public_key(name)} for name in ("ada", "bob", "eve", "dan")})
    plans = {train.but(PYTHONHASHSEED=seed)("plan", "--base", "HEAD", "--format", "markdown").out for seed in (1, 2)}
    assert len(plans) == 1


def _html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


@given(st.lists(st.sampled_from([*"\\`*_[]()<>&|~!#-+=1.: \n\x1b@$a", "<b>", "](x)", "&lt;", "    "])).map("".join))
def test_any_text_stays_one_line_of_text_in_markdown(words):
    shown = re.fullmatch(r"<ul>\n<li>([^<]*)</li>\n</ul>\n", _html(f"- {render.escape(words)}"))
    assert html.unescape(shown[1]).replace("\u2060", "") == text.printable(words).replace("\n", " ").strip()


def test_users_text_cannot_become_markup_or_a_mention(train):
    nasty = "</details><img src=x> @everyone #1 [a](https://example.com) \x1b[2J"
    write_files(train.cwd, {"site/a.py": "```\n</details><img src=x>\n````\n"})
    train.edit_stack("train", name=nasty, deploys="site/a.py")
    page = _html(train.tpi("plan", "--base", "HEAD", "--format", "markdown"))
    assert not re.search(r"<img|<a |@everyone|#1|https://|\x1b", page)
    assert page.count("</details>") == 1
    assert "\x1b" not in train.tpi("plan", "--base", "HEAD")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--base", "nope"], 2, "no such commit"),
        (["--base", "--output=x"], 2, "no such commit"),
        (["--base", "HEAD", "--drift"], 2, "does not go with"),
        (["--format", "yaml"], 2, "expected text"),
        (["trian", "--base", "HEAD"], 1, "Did you mean 'train'?"),
    ],
)
def test_bad_arguments(train, arguments, status, message):
    assert message in train.tpi("plan", *arguments, status=status)


@pytest.mark.parametrize(
    ("rule", "breaking", "keeping"),
    [
        ("max_stack_cost_per_hour: 200", {"nodes": 4}, {"nodes": 3}),
        ("max_stack_cost_per_hour: 200", {"nodes": 64, "price_per_node_hour": 0}, {"nodes": 3}),
        ("max_workspace_cost_per_hour: 100", {"nodes": 3}, {"nodes": 1, "jumphost": True}),
        ("max_stack_cost_per_hour: 200", {"instance_type": "p4d.24xlarge"}, {"price_per_node_hour": 22}),
        ("allowed_types: ['*xH200', p5.48xlarge]", {"instance_type": "8xB200"}, {"instance_type": "8xH100"}),
        ("allowed_regions: eu-west-1", {"name": "x"}, None),
        ("require_deletion_protection: true", {"name": "x"}, {"deletion_protection": True}),
        ("require_idle_stop: true", {"idle_stop": False, "name": "x"}, {"idle_stop": "2h"}),
        ("max_idle_stop: 1h", {"idle_stop": "2h"}, {"idle_stop": "1h"}),
        ("forbid_open_ssh: true", {"aws": AWS | {"ssh_from": "0.0.0.0/0"}}, {"aws": AWS | {"ssh_from": "10.0.0.0/8"}}),
        ("forbid_open_ssh: true", {"aws": AWS | {"ssh_from": ["0.0.0.0/1", "128.0.0.0/2"]}}, {"aws": AWS}),
    ],
)
def test_each_rule_of_the_policy(train, rule, breaking, keeping):
    write_files(train.cwd, {"policy.yaml": rule})
    train.commit()
    train.edit_stack("train", **breaking)
    assert "policy.yaml: " in train.tpi("plan", "--base", "HEAD", status=1)
    if keeping:
        train.edit_stack("train", **keeping)
        assert train.plan()["status"] != "REFUSED"


def test_a_new_policy_is_shown_and_held_against_stacks_that_did_not_change(train):
    write_files(train.cwd, {"policy.yaml": "require_idle_stop: true\n"})
    plan = train.plan(status=1)
    assert (plan["policy"], plan["stacks"][0]["status"]) == (["require_idle_stop: false → true"], "REFUSED")
    write_files(train.cwd, {"policy.yaml": "require_idle_stop: true\nexempt: {train: require_idle_stop}\n"})
    assert train.plan()["status"] == "CHANGED"
    write_files(train.cwd, {"policy.yaml": "max_stack_cost_per_hour:\n"})
    assert "would limit nothing" in train.plan(status=1)["refused"][0]
    write_files(train.cwd, {"policy.yaml": "require_idle_stp: true\n"})
    assert "Did you mean 'require_idle_stop'?" in train.plan(status=1)["refused"][0]


def test_dry_run_writes_nothing_and_no_apply_only_the_files(repo):
    write_files(repo.cwd, {"tpi.yaml": f"defaults: {{admins: ['{ADMIN}']}}"})
    repo.commit()
    create = [
        "cluster",
        "create",
        "8xH200",
        "-n",
        "2",
        "--name",
        "big",
        "--region",
        "us-east-1",
        "--ssh-from",
        "1.2.3.4",
    ]
    assert "$126.75 an hour" in repo.tpi(*create, "--dry-run")
    assert git(repo.cwd, "status", "--porcelain") == ""
    offline = repo.but(AWS_SHARED_CREDENTIALS_FILE="/dev/null", AWS_CONFIG_FILE="/dev/null")
    assert "Check that they exist" in offline(*create, "--no-apply").err
    assert [(each["id"], each["change"]) for each in repo.plan()["stacks"]] == [
        ("aws-us-east-1", "create"),
        ("big", "create"),
    ]
    repo.commit()
    assert "Now: $126.75 an hour" in repo.tpi("cluster", "edit", "big", "-n", "4", "--dry-run")
    assert repo.plan()["status"] == "UNCHANGED"
    repo.tpi("cluster", "edit", "big", "-n", "1", "--no-apply")
    assert repo.entry()["summary"] == "2 → 1 x 8xH200"
    repo.tpi("storage", "create", "100", "--name", "data", "--no-apply")
    repo.tpi("storage", "edit", "data", "--size", "200", "--no-apply")
    assert repo.plan("data")["stacks"][0]["summary"] == "new, 200 GB shared volume on local"
