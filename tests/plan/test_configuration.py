"""The diff of what is put on the nodes."""

from tests.support.client import write_files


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
