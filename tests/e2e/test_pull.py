import hashlib
import os

from tests.support.client import Client, job_file, until, write_files
from tpi.files import hash_file, remove_tree


def test_pull_lands_in_the_folder_pushed_from_and_overwrites_nothing(tpi, project, tmp_path):
    commands = ["mkdir -p ckpt logs/deep sub/logs", "echo 1 > ckpt/a; echo 2 > model_1.pth; echo 3 > logs/deep/x"]
    job = tpi.push(project, [*commands, "touch sub/logs/no other"], outputs=["ckpt/", "model_*.pth", "/logs/*"])
    tpi("job", "wait", job)
    write_files(project, {"model_1.pth": "9\n"})
    elsewhere = tpi.but(cwd=tmp_path)

    refused = elsewhere("job", "pull", job, status=1).err
    assert "model_1.pth" in refused
    assert "--force" in refused
    assert sorted(os.listdir(project)) == ["job.toml", "model_1.pth"]
    assert (project / "model_1.pth").read_text() == "9\n"

    assert elsewhere("job", "pull", job, "ckpt/").out == "ckpt/a\n"
    assert elsewhere("job", "pull", job, "--force").out == "logs/deep/x\nmodel_1.pth\n"
    assert (project / "model_1.pth").read_text() == "2\n"
    assert elsewhere.json("job", "pull", job)["unchanged"] == 3
    assert elsewhere("job", "pull", job, "*.pth", "--to", "copy").out == "model_1.pth\n"
    assert os.listdir(tmp_path / "copy") == ["model_1.pth"]
    assert "no output typo" in elsewhere("job", "pull", job, "typo", status=1).err


def test_pull_works_while_the_job_runs(tpi, project):
    commands = ["echo early > ckpt; echo up", "while sleep 0.01; do echo line >> growing; done"]
    job = tpi.push(project, commands, outputs=["ckpt", "growing"])
    tpi.await_log(job, "up")
    assert tpi.json("job", "pull", job)["status"] == "Running"
    assert (project / "ckpt").read_text() == "early\n"
    assert set((project / "growing").read_text().split("\n")) == {"line", ""}
    tpi("job", "cancel", job, "--wait")


def test_symlinks_lead_neither_out_of_the_target_nor_to_lost_data(tpi, project, tmp_path):
    commands = [
        "mkdir -p out/step9 && echo w > out/step9/w && ln -s step9 out/latest",
        "echo local > /tmp/on-the-node && ln -s /tmp/on-the-node out/far && ln -s / out/root",
        "mkdir -p $TPI_SCRATCH/c/empty && echo c > $TPI_SCRATCH/c/model && ln -s $TPI_SCRATCH/c out/fast",
    ]
    job = tpi.push(project, commands, outputs="out")
    assert tpi.finish(job)["warnings"] == ["Output out/root was not saved: it is a symlink to /."]

    (tmp_path / "outside").mkdir()
    (project / "out").symlink_to(tmp_path / "outside")
    assert "leads out of" in tpi("job", "pull", job, "--force", status=1).err
    assert os.listdir(tmp_path / "outside") == []

    (project / "out").unlink()
    tpi("job", "pull", job)
    assert os.readlink(project / "out/latest") == "step9"
    assert not (project / "out/far").is_symlink()
    assert (project / "out/far").read_text() == "local\n"
    assert sorted(os.listdir(project / "out/fast")) == ["empty", "model"]


def test_what_was_no_output_is_named_and_can_be_pulled(tpi, project):
    write_files(project, {"train.py": "pushed"})
    commands = ["mkdir checkpoints; echo weights > checkpoints/model.pt; echo 1 > .log; ln -s /bin/sh shell"]
    job = tpi.push(project, commands, outputs=["checkpoint/"], gpus=0)
    wrote = "2 files (10 B): checkpoints/model.pt, .log"
    assert f"It wrote, and did not save, {wrote}. `tpi job pull {job} --all`" in tpi("job", "wait", job).err
    assert tpi.info(job)["written"] == {"files": 2, "size": 10, "largest": ["checkpoints/model.pt", ".log"]}
    assert wrote in tpi("job", "pull", job).err

    tpi("job", "gc", "--all")
    assert tpi("job", "pull", job, "checkpoints").out == "checkpoints/model.pt\n"
    everything = tpi("job", "pull", job, "--all", "--to", project / "all")
    assert everything.out.split() == [".log", "checkpoints/model.pt"]
    assert "Left out shell, a symlink to /bin/sh." in everything.err
    assert (project / "all/checkpoints/model.pt").read_text() == "weights\n"


def test_a_sweep_tells_of_results_that_may_be_incomplete_and_pulls_past_a_bad_one(tpi, project):
    commands = ["echo $N > out; echo > other", "case $N in 1) sleep 600 & ;; 2) sleep 600 & kill $!; wait ;; esac"]
    pushed = tpi.json("job", "push", job_file(project, commands, sweep={"N": [1, 2]}, outputs=["out", "typo"], gpus=0))
    first, second = (job["id"] for job in pushed["jobs"])
    said = tpi("job", "wait", pushed["id"]).err
    assert "In 2 jobs: Output pattern 'typo' matched nothing." in said
    assert "In 1 job: A command that was started with `&` was still running" in said
    assert f"{first} wrote, and did not save, 1 file (1 B): other." in said

    tpi.ssh("main", f"cd /var/lib/tpi/jobs/tpi/{first}/outputs && chmod u+w out && echo 9 > out")
    assert f"{first}: Pulled all but" in tpi("job", "pull", pushed["id"], "--all", status=1).err
    assert (os.listdir(project / first), (project / second / "out").read_text()) == (["other"], "2\n")


def test_odd_entries_cost_no_output_and_break_neither_delete_nor_gc(tpi, project):
    dig = "import os\nfor _ in range(1200): os.mkdir('deep'); os.chdir('deep')\nopen('f', 'w').write('deep')"
    commands = [
        "mkdir -p out/locked out/empty; cd out; echo weights > model.pt; echo x > locked/f; chmod 000 locked",
        f'mkfifo pipe; python -c "{dig}"; sudo install -d -m 700 roots/inner; sudo chmod 700 roots',
    ]
    job = tpi.push(project, commands, outputs="out/", gpus=0)
    ended = tpi.finish(job)
    assert ended["status"] == "Completed"
    assert [warning.split()[1] for warning in ended["warnings"]] == ["out/pipe", "out/roots"]
    try:
        pulled, deepest = tpi.json("job", "pull", job), f"out/{'deep/' * 1200}f"
        assert (pulled["files"], pulled["warnings"]) == ([deepest, "out/locked/f", "out/model.pt"], ended["warnings"])
        assert hash_file(project / deepest) == (4, hashlib.sha256(b"deep").hexdigest())
        assert (project / "out/empty").is_dir()
    finally:
        remove_tree(project / "out")

    trash = f"/var/lib/tpi/jobs/tpi/.deleted-{job}"
    assert f"stays in {trash}" in tpi("job", "delete", job, "--no-input").err
    tpi("job", "gc", "--all")
    assert tpi.ssh("main", f"cd {trash}; sudo find . -mindepth 3; sudo rm -r {trash}").split() == [
        "./work/out/roots",
        "./work/out/roots/inner",
    ]


def test_an_interrupted_pull_resumes_and_leaves_no_partial_file(tpi, project):
    job = tpi.push(project, ["head -c 600M /dev/urandom > big", "sha256sum big"], outputs="big")
    digest = tpi("job", "listen", job).out.split()[0]
    pull = tpi.start("job", "pull", job)
    partial = until(lambda: [path for path in project.glob(".tpi-partial/*/*") if path.stat().st_size])[0]
    pull.kill()
    pull.communicate()
    assert not (project / "big").exists()
    assert 0 < partial.stat().st_size < 600 << 20
    inode = partial.stat().st_ino
    os.link(partial, project / "witness")  # Keeps the inode's number from being used again.

    tpi("job", "pull", job)
    assert (project / "big").stat().st_ino == inode
    with (project / "big").open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == digest
    assert not (project / ".tpi-partial").exists()
    tpi("job", "delete", job, "--no-input")


def test_an_output_damaged_on_the_cluster_is_not_handed_over(tpi, project):
    job = tpi.push(project, ["echo good > a; echo good > b"], outputs=["a", "b"])
    tpi("job", "wait", job)
    tpi.ssh("main", f"cd /var/lib/tpi/jobs/tpi/{job}/outputs && chmod u+w a && echo evil > a")
    assert "do not match their checksums: a" in tpi("job", "pull", job, status=1).err
    assert sorted(os.listdir(project)) == ["b", "job.toml"]


def test_a_job_is_found_from_another_machine_with_no_pulumi(tpi, ada, project, tmp_path):
    job = ada.push(project, ["echo 1 > out"], outputs="out")
    (backend,) = tpi.home.glob("tpi/workspaces/*/backend")
    (tmp_path / "backend").symlink_to(backend)
    variables = {"PULUMI_BACKEND_URL": f"file://{tmp_path}/backend", "TPI_WORKSPACE": tpi.cwd}
    other = Client(tmp_path / "laptop", TPI_SSH_KEY=tpi.home / "ada", XDG_CACHE_HOME=tmp_path / "none", **variables)
    try:
        other("job", "wait", job)
        other("job", "pull", job)
        assert (other.cwd / "out").read_text() == "1\n"
    finally:
        other.clean_up()
