"""Slurm's accounting, with the clients that depend on it."""

import json
import shlex

import pytest

from tests.support.client import in_a_workspace, new_key, until

STATE = "/var/lib/tpi/accounting"
TPI_NODE = "sudo tpi-node 1"

SUBMITIT = """
import os, sys, time, submitit
executor = submitit.AutoExecutor(folder="submitit-logs")
executor.update_parameters(timeout_min=5, gpus_per_node=1, cpus_per_task=1, mem_gb=2)

def state_once_done(job):
    while job.get_info(mode="force").get("State", "UNKNOWN") in ("UNKNOWN", "PENDING", "RUNNING"):
        time.sleep(0.5)
    assert job.done(force_check=True)
    return job.state.split()[0]
"""
ENDINGS = """
def add(a, b):
    return a + b, len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))

def divide():
    return 1 / 0

def hold():
    import signal
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, and Slurm would wait two minutes to kill.
    open("holding", "w").close()
    time.sleep(600)

good, bad, held = executor.submit(add, 5, 7), executor.submit(divide), executor.submit(hold)
while not os.path.exists("holding"):
    time.sleep(0.1)
held.cancel()
print(*good.result(), state_once_done(good))
print("ZeroDivisionError" in str(bad.exception()), state_once_done(bad))
print(state_once_done(held))
"""
REQUEUE = """
class Training(submitit.helpers.Checkpointable):
    steps = 0

    def __call__(self):
        self.steps += 1
        if self.steps == 1:
            time.sleep(600)
        return self.steps, os.environ["SLURM_RESTART_COUNT"]

executor.update_parameters(timeout_min=1, slurm_signal_delay_s=20)
job = executor.submit(Training())
print(*job.result(), state_once_done(job), job.job_id)
"""
SNAKEFILE = """
rule all:
    input: "total"

rule total:
    input: expand("part{n}", n=[1, 2])
    output: "total"
    shell: "cat {input} > {output}"

rule part:
    output: "part{n}"
    resources: gpu=1
    shell: "echo {wildcards.n} ${{CUDA_VISIBLE_DEVICES:+gpu}} ${{SLURM_JOB_ID:+slurm}} > {output}"

rule broken:
    output: "never"
    shell: "exit 3"
"""


def sacct(person, node, options):
    return person.ssh(node, f"sacct --noheader --parsable2 --starttime=now-1hour {options}").splitlines()


def await_state(person, node, job, state):
    until(lambda: sacct(person, node, f"--allocations --jobs={job} --format=State") == [state], within=120)


def run_python(person, source):
    install = "[ -d submitit ] || pip install --quiet --target=submitit submitit"
    return person.ssh("main", f"{install}; PYTHONPATH=~/submitit python3 -c {shlex.quote(source)}").splitlines()


def test_slurms_reports_count_gpus_and_keep_command_lines_private(tpi, ada, bob):
    job = ada.ssh("main", "sbatch --parsable --gpus=1 --output=/dev/null --wrap='srun sleep 600 # s3cret'")
    until(lambda: ada.ssh("main-0", f"sstat --noheader --parsable2 --jobs={job}.0 --format=MaxRSS", status=None))
    ada.ssh("main", f"scancel {job}")
    until(lambda: "CANCELLED" in "".join(sacct(ada, "main-0", f"--allocations --jobs={job} --format=State")))

    (own,) = sacct(ada, "main-0", f"--allocations --jobs={job} --format=AllocTRES,SubmitLine")
    assert {"gres/gpu=1", "gres/gpu:h100=1"} <= set(own.split("|")[0].split(","))
    assert "s3cret" in own
    assert sacct(bob, "main-0", f"--allusers --jobs={job} --format=JobID,SubmitLine") == []
    assert "s3cret" in tpi.ssh("main", f"sudo sacct --parsable2 --jobs={job} --format=SubmitLine")
    reports = "sacctmgr -nP list cluster format=Cluster; sreport -nP job SizesByAccount FlatView -T gres/gpu end=now"
    assert bob.ssh("main-1", reports).splitlines()[0] == "main"
    bob.ssh("main", f"! ls {STATE}/database && ! ls /run/tpi-mariadb && ! ss -Htln | grep :3306")


def test_submitit_learns_of_results_failures_and_cancels(ada):
    assert run_python(ada, SUBMITIT + ENDINGS) == ["12 1 COMPLETED", "True FAILED", "CANCELLED"]


def test_a_plan_shows_what_the_accounting_says_of_a_change(tpi, ada, project):
    job = ada.push(project, ["echo s3cret"], nodes=2, gpus=1)
    ada.finish(job)
    plain = ada.ssh("main", "sbatch --parsable --wait --gres=gpu:2 -o /dev/null -J s3cret --wrap='echo s3cret'")
    await_state(ada, "main", plain, "COMPLETED")
    file = tpi.cwd / "stacks/Pulumi.main.yaml"
    as_it_was = file.read_text()
    try:
        tpi.edit_stack("main", nodes=1, jumphost=True, limits={"gpus": 1})
        (entry,) = tpi.json("plan", "main")["stacks"]
    finally:
        file.write_text(as_it_was)

    evidence = entry["evidence"]
    group, leaving, *people = evidence["usage"]
    assert (group["nodes"], group["capacity"], leaving["nodes"]) == (["main-0", "main-1"], 4, ["main-1"])
    assert group["peak"] >= 2
    assert leaving["jobs"] >= 1
    assert next(usage for usage in people if usage["name"] == "ada")["jobs"] >= 2
    over = next(each for each in evidence["refusals"] if each["reason"] == "over a user's limit of 1 GPU")
    assert {job, f"slurm-{plain}"} <= set(over["latest"])
    assert "s3cret" not in json.dumps(entry)


@pytest.mark.slow
def test_jobs_run_while_the_database_is_down_and_are_recorded_afterwards(tpi, ada, project):
    submit = "sbatch --parsable --gpus=1 --output=/dev/null"
    running = ada.ssh("main", f"{submit} --wrap='until [ -e db-is-down ]; do sleep 0.1; done'")
    tpi.ssh("main", "sudo systemctl stop slurmdbd tpi-mariadb")
    try:
        before = ada.ssh("main", f"touch db-is-down; {submit} --wait --wrap=true")
        tpi.ssh("main", "sudo systemctl restart slurmctld")
        after = ada.ssh("main", f"{submit} --wait --wrap='exit 3'", status=3)
        assert ada.output(project, ["echo runs"], gpus=1) == "runs\n"
        assert "Jobs run on." in ada("doctor", "main", status=1).out
    finally:
        tpi.ssh("main", "sudo systemctl start slurmdbd")
    for job, state in ((running, "COMPLETED"), (before, "COMPLETED"), (after, "FAILED")):
        await_state(ada, "main", job, state)


@pytest.mark.slow
def test_submitit_requeues_a_job_at_its_time_limit(ada):
    *outcome, job = run_python(ada, SUBMITIT + REQUEUE)[0].split()
    assert outcome == ["2", "1", "COMPLETED"]
    assert sacct(ada, "main", f"--allocations --duplicates --jobs={job} --format=State") == ["REQUEUED", "COMPLETED"]


@pytest.mark.slow
def test_snakemake_runs_a_workflow_and_learns_of_a_failure(ada):
    install = "python3 -m venv ~/snakemake && ~/snakemake/bin/pip install -q snakemake snakemake-executor-plugin-slurm"
    ada.ssh("main", f"{install} && mkdir -p workflow && echo {shlex.quote(SNAKEFILE)} > workflow/Snakefile")
    snakemake = "cd workflow; . ~/snakemake/bin/activate; snakemake --executor slurm --jobs 2"
    snakemake += " --slurm-init-seconds-before-status-checks 2"
    assert ada.ssh("main", f"{snakemake} >&2 && cat total").splitlines() == ["1 gpu slurm", "2 gpu slurm"]
    assert "SLURM status is: 'FAILED'" in ada.ssh("main", f"{snakemake} never 2>&1", status=1)


@pytest.mark.slow
def test_the_records_outlive_the_jumphost_the_database_and_a_change_of_version(tmp_path):
    operator = in_a_workspace(tmp_path)
    name = "a-name-that-is-as-long-as-any-id-may-be0"

    def run(command):
        return operator.ssh(name, command)

    def finished():
        job = run("sbatch --parsable --wait --gpus=1 --output=/dev/null --wrap=true")
        await_state(operator, name, job, "COMPLETED")
        return job

    def recorded():
        return sacct(operator, name, "--allocations --state=COMPLETED --endtime=now --format=JobID")

    try:
        operator("storage", "create", "--type", "object", "--name", "backups", "--no-input")
        users = {"ada": {"keys": [new_key(operator.home / "ada")]}}
        operator.edit_stack(name, instance_type="1xH100", jumphost=True, backup="backups", users=users)
        uuid = operator.json("cluster", "create", "--name", name, "--no-input")["uuid"]
        first = finished()
        operator("cluster", "replace", f"{name}-jumphost", "--no-input")
        second = finished()
        assert recorded() == [first, second]

        operator("cluster", "backup", name)
        finished()
        fetch = (
            f"rclone --config /var/lib/tpi/keys/backup.rclone copy backups:backups/backups/{uuid}/accounting fetched"
        )
        fetched = run(f"sudo {fetch} && ls fetched/* | tail -n 1")
        refused = operator(
            "ssh", name, "--", f"head -c 999 {fetched} > cut; {TPI_NODE} accounting restore cut", status=2
        )
        assert "cut cannot be read" in refused.err
        assert len(recorded()) == 3

        running = run("sbatch --parsable --output=/dev/null --wrap='until [ -e go ]; do sleep 0.1; done'")
        run("sudo sacctmgr --immediate delete user ada")
        run(f"{TPI_NODE} accounting restore {fetched}")
        assert recorded() == [first, second]
        assert run(f"squeue --noheader --jobs={running} --format=%T; touch go") == "RUNNING"
        assert run("sacctmgr -nP list user ada format=User") == "ada"
        third = finished()

        # As after an upgrade, and then as after one that was undone.
        restart = "sudo systemctl restart tpi-mariadb slurmdbd"
        own = run(f"cut -d' ' -f1 {STATE}/versions; echo 21.08 10.6 | sudo tee {STATE}/versions >&2; {restart}")
        run(f"cd {STATE}/dumps; sudo mv *-slurm-21.08.sql.gz $(ls *-slurm-21.08.sql.gz | sed s/21.08/{own}/)")
        fourth = finished()
        run(f"echo 99.05 12.3 | sudo tee {STATE}/versions; {restart}")
        until(lambda: "lacks-roster" not in run(f"ls {STATE}"))
        assert third in recorded()
        assert fourth not in recorded()

        run(f"sudo systemctl stop slurmdbd tpi-mariadb; sudo rm -r {STATE}/database {STATE}/dumps; {restart}")
        until(lambda: "lacks-roster" not in run(f"ls {STATE}"))
        assert run("sacctmgr -nP list user ada format=User") == "ada"
        assert finished() in recorded()
    finally:
        operator.clean_up()
