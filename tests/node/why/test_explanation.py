"""Records in a folder, explained by the cluster's own handler. Slurm is away, so all of these jobs have ended."""

import contextlib
import hashlib
import json
import os
from types import SimpleNamespace

import pytest

from tests.support.client import write_files
from tests.support.records import answer_locally, descriptor, job_record
from tpi.errors import BadInput
from tpi.formats import layout, parsing
from tpi.formats.why import WhyReply
from tpi.formats.wire import NotUnderstood
from tpi.jobs import client, why
from tpi.jobs.why_text import as_text
from tpi.node import slurm
from tpi.node.commands import COMMANDS
from tpi.node.environments import commands
from tpi.node.jobs import metrics, records, status
from tpi.node.jobs.records import Attempt, Record
from tpi.node.rpc import jobs, monitoring
from tpi.node.rpc import why as handler
from tpi.node.slurm import nodes
from tpi.node.why import explanation, last_good

BEGAN, MIB = 1_700_000_000, 1 << 20
TRACEBACK = """Traceback (most recent call last):
  File "z.py", line 7, in <module>
  File "/venv/lib/python3.11/site-packages/zarr/core.py", line 9, in load
KeyError: 'label'
"""
FAILED = {"status": "Error", "cause": "command", "reason": "`x` exited with code 1", "exit_code": 1}


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    for name in ("JOBS", "UPLOADS", "LEDGER", "UNWRITTEN", "DESCRIPTOR", "HEALTH"):
        monkeypatch.setattr(layout, name, tmp_path / name)
    monkeypatch.setattr(layout, "STATE", tmp_path)
    monkeypatch.setattr(records, "current_user", lambda: "ada")
    layout.DESCRIPTOR.write_text(json.dumps(descriptor().to_json()))


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def make(number, state=None, *, project="p", files=None, log="", commands=None, queued=1, extra=None, **settings):
    """A job that has ended. `commands` has the seconds that each took."""
    record, created = Record.of(f"j-{number:012}"), BEGAN + 10_000 * number
    commands, moment = commands or {"x": 10}, created + queued
    job = job_record(commands=list(commands), **settings) | {"id": record.id, "created": created} | (extra or {})
    job["resources"] = {"gpus": 2, "cpus": 8, "memory_mb": 1024}
    if project:
        job["origin"] = {"project": project, "git": {"commit": f"{number}" * 40, "branch": None, "dirty": False}}
    noted = []
    for place, (command, seconds) in enumerate(commands.items(), 1):
        message = f"Command {place} of {len(commands)}: {command}"
        noted.append({"format": 1, "at": moment, "kind": "command", "message": message, "worker": None, "node": None})
        moment += seconds
    ended = {"status": "Completed", "nodes": ["c-0"], "started": created + queued, "ended": moment}
    pushed = [[path, "f", 1, hashlib.sha256(it.encode()).hexdigest()] for path, it in (files or {"a.py": ""}).items()]
    write_files(
        record.folder,
        {
            "job.json": json.dumps(job),
            "manifest.jsonl": lines(pushed),
            "attempts/1/state.json": json.dumps(ended | (state or {})),
            "attempts/1/events.jsonl": lines(noted),
            "attempts/1/workers/0/log": log,
        },
    )
    os.utime(record.job_file, (created, created))
    return record


def sample(record, rank=0, *, cores=4.0, memory=MIB, network=0, fabric=None, gpus=(), heat=60, seconds=100):
    """A worker's steady readings, for the last seconds of its job."""
    attempt = Attempt(record, 1)
    attempt.metrics(rank).parent.mkdir(exist_ok=True)
    hardware = metrics.as_configured(None, False) | {"gpus": [{"index": index} for index in range(len(gpus))]}
    writer, end = metrics.Writer(attempt.metrics(rank), hardware), attempt.state()["ended"]
    for at in range(end - seconds + 2, end + 1, 2):
        readings = [value for busy in gpus for value in (busy, heat, *[None] * 5)]
        writer.add([at, 2, cores, memory, network, network, fabric, fabric, *readings])


def explain(record):
    return parsing.checked(WhyReply, handler._why({"id": getattr(record, "id", record)}))["why"]


def kinds(found):
    return [each["kind"] for each in found["findings"]]


def test_a_failure_leads_with_its_error_tells_what_changed_and_ends_with_advice():
    good = make(1, files={"a.py": "", "z.py": "", "old.py": "", "same.py": ""}, env={"LR": "0.1"})
    files = {"a.py": "edited", "z.py": "edited", "new.py": "", "same.py": "", ".git/index": ""}
    bad = make(2, FAILED | {"failed_command": "x", "nodes": ["c-1"]}, files=files, log=TRACEBACK, env={"LR": "1"})
    for record, version, kernel in ((good, "1", "6.1"), (bad, "2", "6.8")):
        has = {"python": "3.11.2", "packages": {"attrs": version, "same": "1", "zarr": version}, "steps": {}}
        state = {"machine": {"kernel": kernel, "tpi": "1"}}
        Attempt(record, 1).installed.write_text(json.dumps(has))
        write_files(Attempt(record, 1).workers, {"0/state.json": json.dumps(state)})
    said = as_text(explain(bad)).splitlines()
    assert said[:3] == ["Job j-000000000002: Error. KeyError: 'label'", "", "From worker 0 (c-1), at z.py:7:"]
    assert "`x` exited with code 1, 10s after the job began." in said
    assert said[-7:] == [
        "  Code      commit 1111111111 -> 2222222222; z.py changed, a.py changed, new.py added, old.py removed",
        "  Settings  $LR 0.1 -> 1",
        "  Packages  zarr 1 -> 2, attrs 1 -> 2",
        "  Cluster   nodes c-0 -> c-1, kernel 6.1 -> 6.8",
        "  `tpi job diff j-000000000001 j-000000000002` shows the lines.",
        "",
        "What to do: Correct that, and push again.",
    ]


def test_what_was_not_recorded_is_unknown_and_a_long_setting_shows_where_it_differs():
    make(1, project=None, commands={f"python train.py {'--flag ' * 20}--lr 1": 1})
    said = as_text(explain(make(2, FAILED, commands={f"python train.py {'--flag ' * 20}--lr 2": 1})))
    assert "--lr 1 -> …" in said
    assert "  Same      code, cluster\n  Unknown   packages\n" in said


def test_packages_that_a_job_never_came_to_install_are_not_called_gone():
    good, bad = make(1, commands={"cd a": 1, "pip install zarr": 1}), make(2, FAILED, commands={"cd b": 1})
    bad.job_file.write_text(bad.job_file.read_text().replace('"cd b"', '"cd b", "pip install zarr"'))
    for record, packages in ((good, {"zarr": "1"}), (bad, {})):
        Attempt(record, 1).installed.write_text(json.dumps({"python": "3.11.2", "packages": packages, "steps": {}}))
    assert explain(bad)["comparison"]["packages"] is None


def test_a_rerun_that_cannot_install_is_told_of_fresh():
    log = (
        "tpi: Installing the versions that were recorded: 1 package.\n"
        "ERROR: No matching distribution found for zarr==1\n"
        "tpi: They could not be installed. `tpi job rerun j-000000000002 --fresh` takes today's.\n"
    )
    found = explain(make(2, FAILED, log=log, extra={"rerun_of": "j-000000000001"}))
    assert found["answer"] == "ERROR: No matching distribution found for zarr==1"
    assert "`tpi job rerun j-000000000002 --fresh`" in found["advice"][0]


def test_an_install_that_tpi_refuses_is_the_answer(monkeypatch, capsys):
    def refuse(*_):
        raise BadInput("Put the conda commands first.")

    monkeypatch.setattr(commands, "main", refuse)
    monkeypatch.setattr("tpi.node.commands.loading", contextlib.nullcontext)
    code = COMMANDS["install"]("scratch", "conda")
    found = explain(make(1, FAILED | {"exit_code": code}, log=f"Successfully installed six\n{capsys.readouterr().err}"))
    assert (code, found["answer"]) == (2, "error: Put the conda commands first.")


def test_a_job_that_is_held_for_its_files_is_not_told_to_release_itself():
    (record := make(2, extra={"resumes": "j-000000000001"})).staging.touch()
    record.mark_open([])
    job = status.describe([record])[0] | {"status": "Pending"}
    (found,) = handler._waiting(job, record, descriptor(), BEGAN)
    assert found["text"] == "It is getting a copy of what j-000000000001 wrote, and holds no GPU meanwhile."


def test_waiting_for_another_job_is_not_blamed_on_the_queue():
    (found,) = explain(make(2, queued=600, after=["j-000000000001"]))["findings"]
    assert (found["text"], found["advice"]) == ("It waited 10m for other jobs, their files or its turn.", None)


def test_the_last_good_run_is_the_latest_earlier_one_of_the_project_that_completed():
    edited, wanted = make(1), make(2)
    os.utime(edited.job_file)
    make(3, FAILED)
    make(4, project="another")
    make(5, project=None, files={"unrelated.py": ""})
    make(6).job_file.write_text('{"origin": "p"')
    bad = make(7, FAILED)
    make(8)
    assert last_good.find(bad, bad.job()).id == wanted.id
    assert "none to compare it with" in explain(make(9, FAILED, project="new", files={"b.py": ""}))["notes"][0]


def test_older_records_are_not_read_once_the_last_good_run_is_found(monkeypatch):
    *_, wanted, bad = (make(number) for number in range(1, 30))
    read, may_match = [], last_good._may_match
    monkeypatch.setattr(last_good, "_may_match", lambda *both, **rest: read.append(1) or may_match(*both, **rest))
    assert (last_good.find(bad, bad.job()).id, len(read)) == (wanted.id, 1)


def test_a_nodes_fault_is_the_answer_and_the_ranks_echoes_are_not(monkeypatch):
    reason = "c-0 failed its health checks: GPU 1 has fallen off the bus"
    echo = "[rank0]: Traceback (most recent call last):\n[rank0]: RuntimeError: gloo: Connection closed by peer\n"
    record = make(1, {"status": "Failed", "cause": "health", "reason": reason, "nodes": ["c-0", "c-1"]}, log=echo)
    with Attempt(record, 1).events.open("a") as file:
        fault = {"format": 1, "at": BEGAN, "kind": "fault", "worker": 0, "node": "c-0"}
        file.write(lines(fault | {"message": message} for message in (f"{reason}.", "The worker on c-1 was lost.")))
    drained = {"state": "drained", "responding": True, "asleep": False, "waking": False, "drained": True}
    states = {"c-0": drained | {"reason": "health: Xid 79"}, "c-1": drained | {"reason": "new fan"}}
    monkeypatch.setattr(nodes, "states", lambda: states)
    report = {
        "format": 1,
        "unchecked": [],
        "faults": [{"check": "disk", "message": "full", "gpu": None, "fatal": False}],
    }
    write_files(layout.HEALTH, {"c-1.json": json.dumps(report)})
    assert [each["text"] for each in explain(record)["findings"]] == ["The worker on c-1 was lost."]

    monkeypatch.setattr(handler.time, "time", lambda: BEGAN + 10_100)
    found = explain(record)
    assert (found["answer"], found["error"]) == (f"{reason}.", None)
    assert [each["text"] for each in found["findings"]][1:] == [
        "c-0 is drained now: health: Xid 79.",
        "c-1 is drained now: new fan.",
        "c-1 fails its health checks now: full.",
    ]
    assert "--retries" in found["advice"][0]


def test_it_is_explained_while_slurm_is_away(monkeypatch):
    def away():
        raise slurm.ControllerUnavailable("Slurm's controller is not answering.")

    monkeypatch.setattr(nodes, "states", away)
    monkeypatch.setattr(handler.time, "time", lambda: BEGAN + 10_100)
    found = explain(make(1, FAILED, log=TRACEBACK))
    assert found["answer"] == "KeyError: 'label'"
    assert "not answering" in found["notes"][0]


def test_a_killed_job_is_told_its_memory():
    record = make(1, FAILED | {"exit_code": 137}, log="bash: line 9:  77 Killed     python a.py\n")
    sample(record, memory=700 * MIB)
    assert explain(record)["findings"][0]["text"] == "The most memory that was sampled is 700.0 MiB, of its 1.0 GiB."


def test_earlier_attempts_have_their_own_errors():
    record = make(1, FAILED, log=TRACEBACK)
    first = Attempt(record, 1)
    first.closed_file.write_text(json.dumps(status.describe([record])[0]["attempts"][0]))
    second = {"state.json": first.state_file.read_text(), "workers/0/log": TRACEBACK.replace("KeyError", "EOFError")}
    write_files(Attempt(record, 2).folder, second)
    found = explain(record)
    assert (found["answer"], found["error"]["attempt"]) == ("EOFError: 'label'", 2)
    assert found["findings"][-1]["text"] == "Attempt 1 on c-0 ended so: KeyError: 'label'"


def test_a_damaged_record_is_still_explained():
    (record := make(1, FAILED, log=TRACEBACK)).job_file.write_text("{")
    found = explain(record)
    assert (found["answer"], "is damaged" in found["notes"][0]) == ("KeyError: 'label'", True)


def test_the_time_is_set_beside_the_last_good_runs():
    sample(make(1, commands={"pip install -r r.txt": 300, "python a.py": 100}), gpus=[90, 90])
    sample(
        slow := make(2, queued=20, commands={"pip install -r r.txt": 300, "python a.py": 200}), cores=8, gpus=[30, 20]
    )
    found = explain(slow)
    assert found["answer"] == "It took 8m40s: 3m20s in `python a.py`, where the last good run spent 1m40s."
    assert [(each["seconds"], each["before"]) for each in found["phases"]] == [(20, 1), (0, 0), (300, 300), (200, 100)]
    assert [each["text"] for each in found["findings"]] == [
        "Commands that install took 5m.",
        "Its GPUs were busy 25% of the time (90% in the last good run), while it kept 8.0 of its 8 cores busy.",
    ]


@pytest.mark.parametrize(
    ("workers", "expected"),
    [
        ([{"gpus": [95, 95]}], ["use"]),
        ([{"gpus": [95, 0]}], ["unused_gpus"]),
        ([{"gpus": [20, 20], "cores": 1}], ["idle_gpus"]),
        ([{"gpus": [20, 20], "cores": 7.5}], ["starved_gpus"]),
        ([{"gpus": [20, 20], "cores": 7.5, "seconds": 20}], []),
        ([{"gpus": [None, None], "cores": 7.5}], ["cores"]),
        ([{"gpus": [95, 95], "heat": 90, "memory": 1000 * MIB}], ["use", "hot", "memory"]),
        ([{"gpus": [99, 99]}, {"gpus": [99, 99]}, {"gpus": [55, 60]}], ["straggler", "use"]),
        ([{"gpus": [99, 99]}, {"gpus": [90, 90]}], ["use"]),
        ([{"cores": 1}, {"cores": 8}], ["straggler", "use"]),
        ([{"network": 900 * MIB, "fabric": 0}] * 2, ["ethernet", "use"]),
        ([{"network": 900 * MIB, "fabric": None}] * 2, ["use"]),
        ([{"network": 900 * MIB, "fabric": 9000 * MIB}] * 2, ["use"]),
        ([{"network": 900 * MIB, "fabric": 0}], ["use"]),
    ],
)
def test_only_what_the_metrics_support_is_claimed(workers, expected):
    record = make(1, {"nodes": [f"c-{rank}" for rank in range(len(workers))]}, commands={"python a.py": 100})
    for rank, readings in enumerate(workers):
        sample(record, rank, **readings)
    assert kinds(explain(record)) == expected


def test_placeholder_gpus_are_not_called_idle():
    sample(record := make(1, commands={"x": 100}, extra={"placeholder_gpus": True}), gpus=[None, None])
    found = explain(record)
    assert (kinds(found), found["notes"]) == (["use"], ["Its GPUs are placeholders, and have no readings."])


def test_a_running_job_whose_rank_has_died_or_whose_log_is_silent():
    log = "".join(f"[rank3]: {line}\n" for line in TRACEBACK.splitlines())
    sample(record := make(1, commands={"x": 1000}, log=log), cores=0)
    (job,), now = status.describe([record]), Attempt(record, 1).state()["ended"]
    for each in (job, *job["attempts"]):
        each |= {"status": "Running", "ended": None}
    os.utime(Attempt(record, 1).log(0), (now - 900, now - 900))
    evidence = handler._evidence(job)
    evidence.now = now
    found = explanation.of_job(evidence, [])
    assert found["answer"] == "Rank 3 has failed: KeyError: 'label'"
    assert found["findings"][0]["text"] == "Its log has been silent for 15m, and its processes idle."


def sweep():
    logs = {"8": None, "64": "CUDA out of memory. Tried to allocate {} GiB", "x": "invalid int"}
    members = []
    for number, (batch, seed) in enumerate([("8", "1"), ("8", "2"), ("x", "1"), ("64", "1"), ("64", "2")], 1):
        point = {"sweep": {"id": "s-000000000000", "values": {"BATCH": batch, "SEED": seed, "SAME": "1"}}}
        log = TRACEBACK.replace("'label'", (logs[batch] or "").format(number * 1.5))
        members.append(make(number, logs[batch] and FAILED, log=log, extra=point).id)
    write_files(layout.JOBS, {"ada/s-000000000000.json": json.dumps({"jobs": members})})
    return "s-000000000000"


def test_a_sweep_is_grouped_by_cause():
    found = explain(sweep())
    assert [(group["status"], len(group["jobs"]), group["values"]) for group in found["groups"]] == [
        ("Error", 2, {"BATCH": "64"}),
        ("Error", 1, {"BATCH": "x", "SEED": "1"}),
        ("Completed", 2, {"BATCH": "8"}),
    ]
    assert (found["example"]["id"], found["example"]["error"]["kind"]) == ("j-000000000004", "gpu_memory")
    assert "\n2 jobs with BATCH=64: Error: KeyError: CUDA out of memory." in as_text(found)


def test_a_cluster_that_lacks_the_request_still_gives_the_error_and_the_groups(monkeypatch):
    def refuse(*_):
        raise NotUnderstood

    answer_locally(monkeypatch, jobs.HANDLERS | monitoring.HANDLERS | {"why": refuse})
    monkeypatch.setattr(client, "on_cluster_of", lambda _, action: action(SimpleNamespace(cluster=descriptor())))
    found = why.why(name := sweep())
    assert (found["groups"], found["example"]["error"]) == (explain(name)["groups"], explain(name)["example"]["error"])
    assert found["example"]["notes"][0].endswith("An operator updates it with `pulumi up`.")


def test_a_jobs_text_cannot_drive_a_terminal():
    make(1)
    record = make(
        2, FAILED | {"failed_command": "\x1b[2J"}, files={"a.py": "", "\x1b[2J": ""}, log=TRACEBACK + "\x9b2J"
    )
    assert all(line.isprintable() for line in as_text(explain(record)).split("\n"))
