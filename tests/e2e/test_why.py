import pytest

from tests.support.client import until, write_files


def test_a_failure_is_explained_to_its_owner_alone(ada, bob, project):
    write_files(project, {"why.py": "print('fine')\n"})
    good = ada.push(project, ["python why.py"], gpus=0)
    ada.finish(good)
    write_files(project, {"why.py": "print('fine')\n{}['label']\n"})
    bad = ada.push(project, ["python why.py"], gpus=0)
    assert f"`tpi job why {bad}`" in ada("job", "wait", bad, status=10).err

    found = ada.json("job", "why", bad)
    assert (found["answer"], found["error"]["source"], found["notes"]) == ("KeyError: 'label'", "why.py:2", [])
    assert (found["comparison"]["job"], found["comparison"]["files"]["paths"]) == (good, {"why.py": "changed"})
    assert f"Job {bad} is ada's" in bob.but(TPI_USER="bob")("job", "why", bad, status=1).err


@pytest.mark.slow
def test_what_a_pending_job_is_told_would_start_does_start(ada, bob, project):
    jobs = [(bob, bob.running(project, ["sleep 600"], gpus=gpus, title="private")) for gpus in (2, 1)]
    try:
        waiting = ada.push(project, ["true"])
        jobs.append((ada, waiting))
        said = until(lambda: (text := ada("job", "why", waiting).out) and "would start" in text and text)
        assert f"{jobs[0][1]} (bob, 2 GPUs" in said
        assert ("private" in said, "sleep" in said) == (False, False)
        assert f"`tpi job cancel {waiting}` and `tpi job rerun {waiting} --gpus 1` would start at once." in said
        ada("job", "cancel", waiting)
        assert ada.finish(ada("job", "rerun", waiting, "--gpus", "1").out.strip())["status"] == "Completed"
    finally:
        for owner, job in jobs:
            owner("job", "cancel", job, "--wait")
