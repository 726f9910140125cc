"""The queue and retries. `busy` has preemption."""

import pytest

from tests.support.client import gate, in_a_workspace, job_file, until, write_files

RESUMING = """
step=$(cat step 2>/dev/null || echo 0); echo attempt $TPI_ATTEMPT from $step
[ $TPI_ATTEMPT = 1 ] || exit 0
echo 1 > step; trap 'echo 2 > step; exit' TERM; echo training; sleep 600 & wait"""

# Stands for EC2's metadata service, on the node's loopback.
METADATA = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, status):
        self.send_response(status); self.end_headers(); self.wfile.write(b"token")
    def do_PUT(self):
        lifetime = self.headers["X-aws-ec2-metadata-token-ttl-seconds"]
        self.reply(200 if self.path == "/latest/api/token" and lifetime else 400)
    def do_GET(self):
        token = self.headers["X-aws-ec2-metadata-token"]
        asked = (self.path, token) == ("/latest/meta-data/spot/instance-action", "token")
        self.reply(200 if asked and os.path.exists("/run/notice") else 404)
http.server.HTTPServer(("127.0.0.1", 8169), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    client = in_a_workspace(tmp_path_factory.mktemp("busy"))
    client.edit_stack("busy", instance_type="2xH100", nodes=2, preemption="10s")
    try:
        client("cluster", "create", "--no-input", "--name", "busy")
        yield client
    finally:
        client.clean_up()


def test_priority_orders_the_queue_and_each_job_knows_its_place(tpi, ada, project):
    on_one_node = tpi.running(project, ["sleep 600"])
    note = "[ $TPI_NODE_RANK != 0 ] || echo $TPI_JOB_ID >> ~/order"
    low, raised, plain = (ada.push(project, [note], nodes=2, **keys) for keys in ({"priority": 1}, {"priority": 2}, {}))
    high, small = ada.push(project, [note], nodes=2, priority=6), ada.push(project, [note], nodes=2, gpus=0, priority=1)
    assert ada.json("job", "edit", raised, "--priority", "5")["priority"] == 5
    order = [high, raised, plain, low, small]
    places = {
        job["id"]: job["queue_position"] for job in tpi.json("job", "list", "--user", "ada", "--status", "pending")
    }
    assert places == {job: place for place, job in enumerate(order, 1)}
    until(lambda: ada.info(high)["reason"] == "waiting for resources")
    assert "number 4" in ada("job", "info", low).out
    assert ada.output(project, ["echo passed"], gpus=0, priority=1, time_limit="1m") == "passed\n"
    assert ada.info(small)["status"] == "Pending"  # It fits too, but takes cores that those before it need.
    ada("job", "cancel", small)
    tpi("job", "cancel", on_one_node)
    ada("job", "wait", low)
    assert ada.ssh("main", "cat order").split() == order[:4]
    assert "only while it is Pending" in ada("job", "edit", low, "--priority", "6", status=1).err


def test_a_job_that_takes_nothing_that_the_waiting_ones_need_passes_them_and_keeps_its_time(tpi, ada, project):
    holder = tpi.running(project, ["sleep 600"], gpus=1, cpus=2, memory=8)
    wide = tpi.push(project, ["true"], nodes=2, cpus=2, memory=8)
    in_the_way = tpi.push(project, ["true"], gpus=1, cpus=1)
    plain = ada.ssh("main", "sbatch --parsable -p p1 -t 40-0 -o /dev/null --wrap 'sleep 600'")
    small = tpi.running(project, ["sleep 600"], gpus=0, cpus=1)
    shown = f"sudo squeue -h -t R -j {plain},{tpi.info(small)['slurm_id']} -S i -o %l"
    until(lambda: tpi.ssh("main", shown).split() == ["40-00:00:00", "28-00:00:00"])
    assert tpi.info(in_the_way)["status"] == "Pending"
    tpi("job", "cancel", holder)
    assert tpi.finish(wide)["started"] <= tpi.finish(in_the_way)["started"]
    ada.ssh("main", f"scancel {plain}")
    tpi("job", "cancel", small, "--wait")


def test_the_partitions_of_priorities_are_hidden_and_their_jobs_are_not(ada):
    shown = ada.ssh(
        "main",
        "sbatch -Q -J hid --hold -p p5-keep --wrap true; sinfo -h -o %R; squeue -h -n hid -o %P; scancel -n hid",
    )
    assert shown.split() == ["main", "p5-keep"]


@pytest.mark.slow
def test_a_job_with_no_time_limit_has_its_lease_renewed(tpi, project):
    jobs = [tpi.running(project, ["sleep 600"], gpus=0, **keys) for keys in ({}, {"time_limit": "2h"})]
    for job in jobs:
        tpi.ssh("main", f"scontrol update JobId={tpi.info(job)['slurm_id']} TimeLimit=60")
    tpi.ssh("main", "sudo systemctl start tpi-advance")
    until(lambda: [tpi.ssh("main", f"squeue -h -n {job} -o %l")[:5] for job in jobs] == ["28-00", "1:00:"])
    for job in jobs:
        tpi("job", "cancel", job, "--wait")


def test_a_chain_waits_through_retries_and_ends_with_its_first_failure(tpi, project):
    flaky = tpi.push(project, [gate("chain"), "[ $TPI_ATTEMPT = 2 ]"], retries=1, retry_on="error", gpus=0)
    second = tpi.push(project, ["exit 4"], after=flaky, retries=3, gpus=0)
    third = tpi.push(project, ["touch ~/third"], after=[flaky, second], gpus=0)
    fourth = tpi.push(project, ["true"], after=third, gpus=0)
    assert tpi.info(second)["reason"] == f"waiting for {flaky} to complete"
    tpi.ssh("main", "touch chain")
    ended = [tpi.finish(job) for job in (flaky, second, third, fourth)]
    assert [(job["status"], len(job["attempts"])) for job in ended] == [
        ("Completed", 2),
        ("Error", 1),  # By default, only what is not the job's own fault is tried again.
        *[("Canceled", 1)] * 2,
    ]
    assert ended[1]["started"] > ended[0]["ended"]
    assert ended[2]["reason"] == f"it waited for {second}, which ended as Error"
    for after, message in ((second, "would never run"), ("j-000000000000", "has no job")):
        assert message in tpi("job", "push", job_file(project, ["true"], after=after), status=2).err
    assert tpi.output(project, ["test ! -e ~/third", "echo ran"], after=flaky) == "ran\n"


@pytest.mark.slow
def test_retries_run_out_or_are_canceled(tpi, project):
    spent = tpi.finish(
        tpi.push(project, ["echo $TPI_ATTEMPT >> log; false"], retries=1, retry_on="error", outputs="log")
    )
    assert [attempt["status"] for attempt in spent["attempts"]] == ["Error", "Error"]
    tpi("job", "pull", spent["id"])
    assert (project / "log").read_text() == "1\n2\n"

    job = tpi.push(project, ["false"], retries=100, retry_on="error")
    until(lambda: tpi.info(job)["reason"] == "pausing before it tries again")
    canceled = tpi.json("job", "cancel", job, "--wait")
    assert (canceled["status"], len(canceled["attempts"])) == ("Canceled", 4)
    until(lambda: not tpi.ssh("main", "squeue -h; ls /var/lib/tpi/jobs/tpi/.open"))


def test_a_sweep_shares_one_upload_and_is_handled_as_one(ada, project):
    write_files(project, {"data": "for all"})
    commands = ["echo $(cat data) $LR $SEED > out", "[ $LR$SEED != 0.22 ]"]
    pushed = ada.json(
        "job", "push", job_file(project, commands, sweep={"LR": [0.1, 0.2], "SEED": [1, 2]}, outputs="out", gpus=1)
    )
    sweep, jobs = pushed["id"], [job["id"] for job in pushed["jobs"]]
    assert pushed["upload"]["files"] == 2
    assert "1 Error, 3 Completed" in ada("job", "wait", sweep, status=10).err
    assert {job["id"] for job in ada.json("job", "list", "--sweep", sweep)} == set(jobs)
    assert "LR=0.2 SEED=2" in ada("job", "list", "--sweep", sweep, "--status", "Error").out
    ada("job", "pull", sweep)
    assert [(project / job / "out").read_text() for job in jobs] == [
        f"for all {rate} {seed}\n" for rate in (0.1, 0.2) for seed in (1, 2)
    ]
    assert "is a sweep" in ada("job", "exec", sweep, status=2).err

    again = ada.json("job", "rerun", sweep, "--env", "SEED=3", "--after", ada.running(project, ["sleep 600"], gpus=0))
    assert [job["values"] for job in again["jobs"]] == [{"LR": "0.1"}, {"LR": "0.2"}]
    blocker = ada.info(again["jobs"][0]["id"])["after"][0]
    assert ada.json("job", "cancel", again["id"], "--wait")["counts"] == {"Canceled": 2}
    ada("job", "cancel", blocker, "--wait")
    ada("job", "delete", jobs[-1], "--no-input")
    assert ada.info(sweep)["counts"] == {"Error": 1, "Completed": 3}
    assert "would never run" in ada("job", "rerun", jobs[0], "--after", sweep, status=2).err
    ada("job", "delete", sweep, "--no-input")
    assert ada.json("job", "list", "--sweep", sweep) == []


@pytest.mark.slow
def test_a_preempted_job_checkpoints_and_resumes_unless_it_opted_out(busy, project):
    kept = busy.running(project, ["sleep 600"], priority=1, preemptible=False)
    victim = busy.push(project, [RESUMING], priority=2, retries=1, retry_on="preempted")
    busy.await_log(victim, "training")
    assert busy.output(project, ["echo urgent"], priority=5) == "urgent\n"
    assert busy("job", "listen", victim).out == "attempt 1 from 0\ntraining\nattempt 2 from 2\n"
    assert [each["cause"] for each in busy.info(victim)["attempts"]] == ["preempted", None]

    once = busy.running(project, ["sleep 600"], priority=2)
    busy.output(project, ["true"])
    assert "preempted by a job of higher priority" in busy("job", "wait", once, status=11).err
    assert busy.info(kept)["status"] == "Running"
    busy("job", "cancel", kept, "--wait")


@pytest.mark.slow
def test_a_job_that_waits_for_a_drained_node_holds_up_no_other(busy, project):
    busy.ssh("busy", "sudo scontrol update NodeName=busy-1 State=DRAIN Reason=repair")
    wide = busy.push(project, ["true"], nodes=2)
    until(lambda: "drained" in (busy.info(wide)["reason"] or ""))
    assert busy.output(project, ["hostname"]) == "busy-0\n"
    busy.ssh("busy", "sudo scontrol update NodeName=busy-1 State=RESUME")
    assert busy.finish(wide)["status"] == "Completed"


@pytest.mark.slow
def test_a_job_resumes_after_a_spot_interruption(busy, project):
    until(lambda: not busy.ssh("busy", "sudo squeue -h"))
    job = busy.push(project, [RESUMING], retries=1)
    busy.await_log(job, "training")
    node = busy.info(job)["node"]
    watch = f"--setenv=AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:8169 tpi-node 1 watch-spot {node}"
    busy("ssh", node, "--", "sudo", "systemd-run", "--unit=metadata", "python3", "-c", METADATA)
    busy.ssh(node, f"sudo touch /run/notice; sleep 1; sudo systemd-run --unit=watch {watch}")
    assert busy("job", "listen", job).out.endswith("attempt 2 from 2\n")
    taken, resumed = busy.info(job)["attempts"]
    assert (taken["status"], taken["cause"], resumed["nodes"] != [node]) == ("Failed", "spot", True)

    busy.ssh(node, "sudo rm /run/notice /run/tpi-interruption; sudo systemctl restart watch")  # As after a boot.
    until(lambda: busy.ssh("busy", f"sinfo -h -p main -n {node} -o %t") == "idle")
    busy.ssh(node, "sudo systemctl stop watch metadata")


@pytest.mark.slow
def test_jobs_outlive_a_dead_node(busy, project):
    # Its peer's end fails the first worker, as it would with NCCL. That must not pass for the job's own error.
    peer = """if [ $TPI_NODE_RANK$TPI_ATTEMPT = 01 ]; then
        echo 1 > step; echo watching; ssh busy-1 sleep 600 || exit 1
    fi"""
    job = busy.push(project, [peer + RESUMING], nodes="1-2", gpus=1, retries=1)
    service = busy.push(project, ["echo serving $TPI_ATTEMPT; sleep 600"], framework="deployment", replicas=2, gpus=1)
    until(lambda: busy.ssh("busy-1", "sudo pgrep -fc '^sleep 600'", status=None) == "3")
    for each, text in ((job, "watching"), (job, "training"), (service, "[1] serving 1")):
        busy.await_log(each, text)
    busy.engine("busy", "kill", "busy-1")

    assert busy("job", "listen", job, "--attempt", "1", "--no-follow").out.count("training") == 1
    assert busy("job", "listen", job).out.endswith("[0] attempt 2 from 1\n")
    attempts = busy.info(job)["attempts"]
    assert [(each["status"], each["cause"], each["nodes"]) for each in attempts] == [
        ("Failed", "node", ["busy-0", "busy-1"]),
        ("Completed", None, ["busy-0"]),
    ]
    busy.await_log(service, "[0] serving 2")
    assert "came back on 1 node" in busy.json("job", "cancel", service, "--wait")["warnings"][0]
