"""One job feeds the next: `inputs`, and `tpi job rerun --resume`."""

import shutil

import pytest

from tests.support.client import gate, job_file, write_files
from tpi.tools.containers import Engine


def pulled(tpi, job, folder, *flags):
    tpi("job", "pull", job, "--to", folder, *flags)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_job_has_anothers_outputs_cannot_change_them_and_is_resumed_once_that_has_gone(tpi, project, tmp_path):
    source = tpi.push(project, ["mkdir out", "echo weights > out/model.pt"], outputs=["out/"], gpus=0)
    write_files(project, {"pretrained/stale.pt": "pulled from another job"})
    commands = [
        "! chmod u+w pretrained/model.pt && ! echo spoilt > pretrained/model.pt",
        "ls pretrained >> seen.txt && cat pretrained/model.pt >> seen.txt",
    ]
    file = job_file(project, commands, outputs=["**", "!job.toml"], gpus=0)
    pushed = tpi("job", "push", file, "--input", f"pretrained={source}/out")
    assert "Not sent from the project, since an input takes its place: pretrained." in pushed.err
    job = tpi.finish(pushed.out.strip())
    assert (job["status"], job["inputs"]) == ("Completed", {"pretrained": f"{source}/out"})
    assert job["outputs"]["files"] == 1

    assert job["id"] in tpi("job", "delete", source, "--no-input").err
    resumed = tpi.finish(tpi("job", "rerun", job["id"], "--resume").out.strip())
    assert (resumed["status"], resumed["resumes"]) == ("Completed", job["id"])
    assert pulled(tpi, resumed["id"], tmp_path / "resumed", "--all") == {"seen.txt": "model.pt\nweights\n" * 2}


@pytest.mark.slow
def test_an_input_that_cannot_be_had_is_refused_or_ends_the_job_before_it_starts(tpi, ada, project):
    source = tpi.push(project, [gate("saving"), "echo 1 > model.pt"], outputs=["*.pt"], gpus=0)
    waiting = tpi.push(project, ["true"], inputs={"m": f"{source}/modle.pt"})
    assert tpi.info(waiting)["reason"] == f"waiting for {source} to complete"
    assert "is Running" in tpi("job", "rerun", source, "--resume", status=1).err.replace("Pending", "Running")
    tpi.ssh("main", "touch saving")
    ended = tpi.finish(waiting)
    assert (ended["status"], ended["started"]) == ("Canceled", None)
    assert ended["reason"] == f"it cannot have its input m: {source} has no output 'modle.pt'. It has model.pt"

    file = job_file(project, ["true"])
    assert "has no output 'x'" in tpi("job", "push", file, "--input", f"m={source}/x", status=2).err
    assert "j-000000000000" in tpi("job", "push", file, "--input", "m=j-000000000000", status=2).err
    assert "only from your own jobs" in ada("job", "push", file, "main", "--input", f"m={source}", status=2).err


@pytest.mark.slow
def test_sweeps_give_take_and_resume_job_by_job(tpi, project, tmp_path):
    small = {"gpus": 0, "cpus": 1, "outputs": ["*.txt"]}
    first = tpi.json("job", "push", job_file(project, ["echo $N >> n.txt"], sweep={"N": [1, 2]}, **small))
    commands = ["echo $M $(sort runs/*/n.txt) > all.txt"]
    second = tpi.push(project, commands, sweep={"M": ["a", "b"]}, inputs={"runs": first["id"]}, **small)
    assert tpi.finish(second)["status"] == "Completed"
    got = pulled(tpi, second, tmp_path / "second")
    assert sorted(text for name, text in got.items() if name.endswith(".txt")) == ["a 1 2\n", "b 1 2\n"]

    tpi("job", "gc", "--all")
    again = tpi.finish(tpi("job", "rerun", first["id"], "--resume").out.strip())
    got = pulled(tpi, again["id"], tmp_path / "again")
    assert {job["sweep"]["values"]["N"]: got[f"{job['id']}/n.txt"] for job in again["jobs"]} == {
        "1": "1\n1\n",
        "2": "2\n2\n",
    }


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"framework": "pytorch"}, {"framework": "simple"}, {"scratch": "16MB"}], ids=str)
def test_every_worker_and_attempt_has_the_inputs(tpi, project, tmp_path, keys):
    source = tpi.push(project, ["echo weights > model.pt"], outputs=["*.pt"], gpus=0)
    commands = [
        "grep -x weights in/model.pt && ! chmod u+w in/model.pt",
        'cat in/model.pt > "saw-$TPI_NODE_RANK" && [ "$TPI_ATTEMPT" = 2 ]',
    ]
    retried = {"retries": 1, "retry_on": "error", "nodes": 2, "gpus": 0, "cpus": 1}
    job = tpi.push(project, commands, inputs={"in": source}, **retried, **keys)
    assert tpi.finish(job)["status"] == "Completed", tpi.log(job)
    assert pulled(tpi, job, tmp_path / "all", "--all") == {"saw-0": "weights\n", "saw-1": "weights\n"}


@pytest.mark.slow
def test_a_job_in_an_image_has_its_inputs_read_only(tpi, project, tmp_path):
    source, engine = tpi.push(project, ["echo weights > model.pt"], outputs=["*.pt"], gpus=0), Engine.default()
    root = shutil.make_archive(tmp_path / "root", "tar", write_files(tmp_path / "root", {"etc/marker": ""}))
    engine.call("import", root, name := f"localhost/tpi-test-bare:{source}")
    try:
        engine.call("save", *["--format=oci-archive"] * engine.is_podman, f"--output={project}/bare.tar", name)
    finally:
        engine.call("rmi", name)
    commands = ["[ -e /etc/marker ]", 'echo "$(< in/model.pt)"', "! echo spoilt > in/model.pt"]
    log = tpi.output(project, commands, image="bare.tar", inputs={"in": source}, gpus=0)
    assert "weights" in log
    assert "Read-only file system" in log
