"""A teardown deletes nothing that exists nowhere else, and no command that only reads finishes one."""

import os
import shlex
import subprocess

import pytest

from tests.support.client import gate, git, job_file, new_key, until, write_files
from tests.support.unattended import SAVING, on, person, push

DEEP = "d/" * 1200
TORN_DOWN_WITHIN = 240
ENDING = ("--teardown", "--listen")
# A job that saves nothing, and leaves odd entries beside its checkpoint.
UNDECLARED = [
    "mkdir checkpoints closed; echo weights > checkpoints/model.pt; echo state > .state; echo up > ../above",
    "echo inside > closed/file; chmod 0 closed/file closed; mkfifo pipe; echo odd > $'caf\\xe9'; ln -s /etc outside",
    "echo TOKEN=x > .env; python -m venv --without-pip .venv",
    "mkdir -p ~/.config/app ~/.cache ~/.aws; echo settings > ~/.config/app/settings; echo note > ~/note",
    "echo x | tee ~/.cache/download ~/.aws/credentials",
]


def create(operator, *users, **settings):
    accounts = {name: {"keys": new_key(operator.home / name)} for name in users}
    operator.edit_stack("c", instance_type="2xH100", users=accounts, **settings)
    operator("cluster", "create", "--name", "c", "--no-input")
    return [person(operator, name) for name in users]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_all_that_anyone_wrote_outlives_a_teardown_which_no_reading_command_finishes(operator, project):
    operator("storage", "create", "--type", "object", "--name", "archive", "--no-input")
    ada, eve = create(operator, "ada", "eve", archive="archive")
    leftovers = operator.leftovers("c")
    assert "nowhere else" not in operator("cluster", "destroy", "c", status=2).err
    undeclared = eve.push(project, UNDECLARED, gpus=0)
    earlier = ada.push(project, ["echo 1 > out; echo 2 > other; exit 3"], outputs="out", gpus=0)
    operator.ssh("c", f"until [ -e /var/lib/tpi/cluster/archived/ada/{earlier}.json ]; do sleep 0.2; done")
    eve.finish(undeclared)
    ada.ssh("c", f"echo 3 > /var/lib/tpi/jobs/ada/{earlier}/work/by-hand")
    asked = operator("cluster", "destroy", "c", status=2).err
    assert f"~: .config/app/settings, note, tpi-jobs/{undeclared}/above\n" in asked
    assert f"{earlier}: by-hand, other\n" in asked

    ada("job", "edit", earlier, "--title", "afterwards")
    saving = "trap 'echo last words > ~/.on-exit; exit' TERM; touch ~/.on-exit; sleep 600 & wait"
    ada.ssh("c", f"setsid -f sh -c {shlex.quote(saving)} >/dev/null 2>&1; until [ -e .on-exit ]; do sleep 0.1; done")
    # As a rule of the bucket's might.
    operator.ssh("c", "sudo rclone --config /var/lib/tpi/keys/archive.rclone delete archive: --include '*.tar'")

    typo = push(operator, project, [UNDECLARED[0]], "--teardown", outputs="checkpoint/")
    until(lambda: not on(operator, "c"), TORN_DOWN_WITHIN)
    for command in (["job", "list"], ["cluster", "list"], ["job", "listen", typo], ["job", "pull", earlier]):
        said = operator(*command).err
        assert "`tpi cluster destroy c` ends what still bills.\nStill billing: " in said, command
    assert ada("job", "pull", typo, status=1).err.count("Still billing") == 1
    assert leftovers()
    said = operator("job", "pull", typo, "checkpoints/model.pt").err
    assert not leftovers()
    assert (project / "checkpoints/model.pt").read_text() == "weights\n"
    assert "home of eve: .aws/credentials (credential), .ssh/id_tpi (credential), .cache (cache)." in said
    assert f"folder of {undeclared}: .env (credential), .venv (environment)." in said

    said = eve("job", "pull", undeclared, "--all", "--to", project / "eve").err
    assert ".env (credential), .venv (environment)" in said
    assert files_in(project / "eve") == {
        "checkpoints/model.pt": "weights\n",
        ".state": "state\n",
        "closed/file": "inside\n",
        os.fsdecode(b"caf\xe9"): "odd\n",
    }
    ada("job", "pull", earlier, "--all", "--to", project / "ada")
    assert files_in(project / "ada") == {"out": "1\n", "other": "2\n", "by-hand": "3\n"}

    assert ada.info(earlier)["title"] == "afterwards"

    homes = {}
    for each in operator.json("cluster", "homes", "c"):
        operator("storage", "cp", each["file"], tar := project / f"{each['user']}.tar")
        (folder := project / "homes" / each["user"]).mkdir(parents=True)
        subprocess.run(["tar", "-xf", tar, "-C", folder], check=True)
        homes[each["user"]] = files_in(folder)
    assert homes["ada"][".on-exit"] == "last words\n"
    home = homes["eve"]
    assert [home[name] for name in (".config/app/settings", "note", f"tpi-jobs/{undeclared}/above")] == [
        "settings\n",
        "note\n",
        "up\n",
    ]
    assert not home.keys() & {".aws/credentials", ".cache/download", ".ssh/id_tpi"}
    operator("job", "delete", undeclared, "--no-input")
    assert f"{undeclared}." not in operator("storage", "ls", "archive", "-r").out


@pytest.mark.slow
def test_a_teardown_that_cannot_save_keeps_the_disk_and_says_why(operator, project):
    (ada,), file = create(operator, "ada", deletion_protection=True), job_file(project, ["true"])
    for client in (operator, ada):
        assert "has deletion protection" in client("job", "push", file, "--teardown", status=1).err
    operator("cluster", "edit", "c", "--deletion-protection", "false")
    assert "has no archive" in ada("job", "push", file, "--teardown", status=1).err

    job = push(operator, project, [gate("go"), "echo only copy > out"], "--teardown", outputs="out")
    operator.ssh("c", 'sudo sed -i \'s/"secret_access_key": "/&x/\' /var/lib/tpi/keys/archive.json; touch go')
    until(lambda: not on(operator, "c"), TORN_DOWN_WITHIN)
    shown = operator.json("cluster", "info", "c")
    assert (shown["status"], bool(shown["still_billing"])) == ("STOPPED", True)
    assert "kept its disk, because saving to the archive failed" in shown["reason"]
    assert "kept its disk" in operator("job", "wait", job, status=1).err

    operator("cluster", "start", "c")
    assert (operator.info(job)["status"], operator.info(job)["cause"]) == ("Failed", "archive")
    operator("job", "pull", job)
    assert (project / "out").read_text() == "only copy\n"

    operator.ssh("c", 'sudo sed -i \'s/\\("secret_access_key": "\\)x/\\1/\' /var/lib/tpi/keys/archive.json')
    closed = job_file(project, ["sudo sh -c 'umask 77; echo x > ~tpi/roots'", f"mkdir -p {DEEP}; echo y > {DEEP}y"])
    done = operator("job", "push", closed, *ENDING)
    because = "because the home of tpi has what its owner cannot read: roots"
    assert because in done.err
    assert because in operator("cluster", "destroy", "c", status=2).err
    try:
        assert operator.json("job", "pull", done.out.split()[0], "--all")["files"] == [f"{DEEP}y"]
    finally:
        subprocess.run(["rm", "-rf", project / "d"], check=True)  # Too deep for pytest.


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_nothing_removes_a_disk_with_files_that_are_not_in_their_bucket(operator, project):
    for bucket in ("archive", "results"):
        operator("storage", "create", "--type", "object", "--name", bucket, "--no-input")
    create(operator, nodes=2, archive="archive", storage=["results"])
    engine, leftovers = operator.machines("c").engine, operator.leftovers("c")
    (server,) = (f"tpi-{its['uuid'][:8]}-results" for its in operator.identities() if its.get("storage") == "results")
    for node in ("c-jumphost", "c-1"):
        operator.ssh(node, "echo 3 | sudo tee /etc/tpi/s3/patience")
    held = "exec >/mnt/object-results/late; echo only copy; touch ~/opened; " + gate("close")
    operator.ssh("c-1", f"setsid -f sh -c {shlex.quote(held)} >/dev/null 2>&1; {gate('opened')}")
    engine.call("kill", server)
    operator.ssh("c-1", "touch close")

    unsent = "c-1 has yet to upload /mnt/object-results/late"
    for command in (["edit", "c", "-n", "1"], ["replace", "c-1", "--force"], ["destroy", "c"]):
        assert unsent in operator("cluster", *command, "--no-input", status=1).err, command
    assert unsent in operator.pulumi("destroy", "--stack=c", "--yes", "--skip-preview", status=None).text
    assert not any(node["slurm"]["drained"] for node in operator.json("cluster", "info", "c")["nodes"][1:])

    assert f"kept its disk, because {unsent}" in operator("job", "push", job_file(project, ["true"]), *ENDING).err
    assert "had yet to upload" in operator("cluster", "destroy", "c", "--no-input", status=1).err
    engine.call("start", server)
    operator("cluster", "start", "c")
    until(lambda: "late" in operator("storage", "ls", "results").out, 120)

    engine.call("kill", server)
    operator.ssh("c-1", "echo another > /mnt/object-results/late")
    assert f"warning: {unsent}" in operator("cluster", "stop", "c").err
    assert "had yet to upload" in operator("cluster", "edit", "c", "-n", "1", status=1).err
    refusal = operator("cluster", "destroy", "c", "--no-input", status=1).err
    name, value = refusal.split()[-1].rstrip(".").split("=")
    operator.but(**{name: value})("cluster", "destroy", "c", "--no-input")
    assert not leftovers()
    engine.call("start", server)
    until(lambda: not operator("storage", "cp", "results:late", project / "late", status=None).returncode)
    assert (project / "late").read_text() == "only copy\n"


@pytest.mark.slow
def test_a_teardown_waits_for_others_and_everything_can_be_read_afterwards(operator, project):
    operator("storage", "create", "--type", "object", "--name", "archive", "--no-input")
    owner = operator
    ada, eve, bob = create(owner, "ada", "eve", "bob", nodes=2, archive="archive", price_per_node_hour=3600)
    bobs = bob.push(project, ["echo left | tee behind ~/behind"], gpus=0)
    bob.finish(bobs)
    owner.edit_stack("c", users={name: {"keys": (owner.home / f"{name}.pub").read_text()} for name in ("ada", "eve")})
    owner.up("c")
    leftovers = owner.leftovers("c")
    gone = owner.push(project, ["true"])
    owner.finish(gone)
    until(lambda: gone in owner("storage", "ls", "archive", "-r").out)
    # As it is until the node daemon has finished saving it.
    owner.ssh("c", f"sudo flock /var/lib/tpi/keys/archive.lock rm /var/lib/tpi/cluster/archived/tpi/{gone}.json")
    owner("job", "delete", gone, "--no-input")
    assert gone not in owner("storage", "ls", "archive", "-r").out

    files = {
        "naïve dir/a b": "x" * 300_000,
        "empty": "",
        "run.sh": "echo $N; echo $N > n; ln -s n link",
    }
    write_files(project, files)
    others = push(eve, project, [gate("done")], gpus=0)
    sweep = push(ada, project, ["sh run.sh"], outputs=["n", "link", "empty", "naïve dir/"], sweep={"N": [1, 2]})
    job = push(ada, project, ["seq 5", SAVING], nodes=2, gpus=1, outputs="out")
    until(lambda: ada.log(job).count("begun") == 2)
    owner("job", "cancel", job, "--teardown", "--wait")
    assert "to tear itself down" not in owner("job", "wait", job, status=12).err
    assert owner.json("cluster", "info", "c")["teardown_after"] == [job]
    eve.ssh("c", "touch done")
    until(lambda: not on(owner, "c"), TORN_DOWN_WITHIN)

    assert ada.info(job)["status"] == "Canceled"  # From the archive. She is no operator, so nothing is destroyed.
    assert leftovers()
    assert "Destroying what is left" in owner("cluster", "stop", "c").err
    assert not leftovers()

    assert ada("job", "listen", job, "--worker", "1", "--tail", "2", status=12).out == "5\nbegun\n"
    assert ada.info(job)["cost"] > 0
    assert [each["status"] for each in ada.json("job", "events", job) if each["status"]][-2:] == [
        "Canceling",
        "Canceled",
    ]
    assert [each["status"] for each in ada.json("job", "workers", job)] == ["Canceled"] * 2
    assert eve.json("job", "metrics", others)["workers"][0]["samples"]
    assert {job, *(each["id"] for each in ada.info(sweep)["jobs"])} == {each["id"] for each in ada.json("job", "list")}
    assert [each["commands"] for each in ada.json("job", "list", "--org") if each["id"] == others] == [[]]
    assert "is eve's" in ada("job", "listen", others, status=1).err
    for pulled in ada.json("job", "pull", sweep, "--to", project / "got")["jobs"]:
        folder = project / "got" / pulled["id"]
        assert ((folder / "link").read_text(), (folder / "link").is_symlink()) == (pulled["values"]["N"] + "\n", True)
        assert [(folder / name).read_text() for name in ("naïve dir/a b", "empty")] == ["x" * 300_000, ""]
    assert ada.json("job", "pull", job, "run.sh", "--source", "--to", project / "source")["files"] == ["run.sh"]
    assert [file["path"] for file in ada.json("job", "diff", sweep, job)["files"]] == ["job.toml"]
    assert "can only be read" in ada("job", "rerun", job, status=1).err
    assert owner.json("job", "pull", bobs, "--all", "--to", project / "bob")["files"] == ["behind"]
    assert {home["user"]: home["files"] for home in owner.json("cluster", "homes")}["bob"] == 1
    owner("job", "delete", others, "--no-input")
    assert others not in owner("job", "list", "--org").out + owner("storage", "ls", "archive", "-r").out


@pytest.mark.slow
def test_a_job_with_an_instance_type_gets_a_cluster_of_its_own_until_it_has_ended(operator, project):
    git(operator.cwd, "init", "--quiet")
    file = job_file(project, [gate("go"), "echo $CUDA_VISIBLE_DEVICES | tee out"], instance_type="1xL40S")
    assert "gets one of its own" in operator("job", "push", file, status=2).err
    with operator.start("job", "push", file, "--listen", "--no-input", text=True) as listening:
        try:
            job = listening.stdout.readline().strip()
            leftovers = operator.leftovers(cluster := f"job-{job[2:]}")
            assert "job-" not in git(operator.cwd, "status", "--porcelain", "--untracked-files=all")
            operator.ssh(cluster, "touch go")
            assert (listening.stdout.read(), listening.wait()) == ("0\n", 0)
        finally:
            listening.kill()
    assert not leftovers()
    assert not list(operator.cwd.glob("stacks/*job-*"))
    assert operator.json("job", "pull", job, "--all")["files"] == ["out"]
    assert [row["status"] for row in operator.json("cost")["clusters"]] == ["DESTROYED"]
