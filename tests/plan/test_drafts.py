"""`--dry-run` and `--no-apply`."""

from tests.plan.samples import ADMIN
from tests.support.client import git, write_files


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
