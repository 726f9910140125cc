"""Jobs of sbatch, srun and salloc: in lists, in images, and on nodes that fail, stop or are taken away."""

import json
import shlex
import signal
import sys

import pytest

from tests.support.client import in_a_workspace, until

# An image with nothing but bash, an empty working folder and an entry point.
IMAGE = """
set -e; mkdir -p ~/image/root/{bin,etc,work}; cd ~/image
cp /bin/bash-static root/bin/bash; echo tiny > root/etc/marker
printf '#!/bin/bash\\necho entered; exec "$@"\\n' > root/entry; chmod +x root/entry
umoci init --layout oci; umoci new --image oci:t; umoci insert --rootless --image oci:t root /
umoci config --image oci:t --config.env FROM=image --config.env PATH=/bin --config.workingdir /work \\
  --config.entrypoint /entry
tar -C oci -cf ~/tiny.tar .
"""
TRAIN = """
import signal, subprocess, sys, time
loader = subprocess.Popen(["sleep", "600"])
def save(number, _):
    time.sleep(1)
    print("lost its loader" if loader.poll() else "saved after", signal.Signals(number).name, flush=True)
    loader.kill()
    sys.exit(number == signal.SIGUSR1)
signal.signal(signal.SIGTERM, save), signal.signal(signal.SIGUSR1, save)
print("training", flush=True)
time.sleep(600)
"""
GPU = "/dev/tpi-placeholder-gpu1"


def write(client, node, name, content):
    client.ssh(node, f"printf %s {shlex.quote(content)} > {name}")


def submit(client, node, options, command):
    return client.ssh(node, f"sbatch --parsable {options} --wrap {shlex.quote(command)}")


def output(client, node, job):
    return client.ssh(node, f"cat slurm-{job}.out", status=None)


def train(client, node, options="", launch="", ranks=1):
    """A job that has begun to train."""
    write(client, node, "train.py", TRAIN)
    job = submit(client, node, options, f"{launch} python train.py | cat; echo next line; exit 1")
    until(lambda: output(client, node, job).count("training") == ranks)
    return job


def await_requeue(client, node, job):
    until(lambda: client.ssh(node, f"squeue -h -t all -j {job} -O state:/,restartcnt:") == "PENDING/1")


def test_they_are_listed_shown_and_canceled_and_only_their_owner_sees_their_names(tpi, ada, bob):
    failed = ada.ssh("main", "sbatch --parsable --wait -J hush --wrap 'exit 3'", status=3)
    array = submit(ada, "main", "-J hush --array=1-4%1", "sleep 600")
    parts = submit(ada, "main", "-J hush --hold -N1 : -N1", "true")
    until(lambda: ada.info(f"slurm-{array}_1")["status"] == "Running")
    wanted = {failed: "Error", f"{array}_1": "Running", f"{array}_[2-4]": "Pending", f"{parts}+1": "Pending"}
    wanted = {f"slurm-{label}": status for label, status in wanted.items()}

    own, seen = ada.json("job", "list"), bob.json("job", "list", "--org")
    for listed in (own, seen):
        assert wanted.items() <= {job["id"]: job["status"] for job in listed if job["user"] == "ada"}.items()
    assert [(job["title"], job["exit_code"]) for job in own if job["id"] == f"slurm-{failed}"] == [("hush", 3)]
    assert "hush" not in json.dumps([seen, bob.info(f"slurm-{array}_1"), bob.info(array)])
    assert not wanted.keys() & {job["id"] for job in bob.json("job", "list")}

    assert f"tail -f /var/lib/tpi/home/ada/slurm-{array}_1.out" in ada("job", "listen", f"{array}_1", status=2).err
    assert f"sacct -j {failed}" in ada("job", "pull", f"slurm-{failed}", status=2).err
    assert "is ada's" in bob.but(TPI_USER="bob")("job", "cancel", f"slurm-{array}", status=1).err
    tpi("job", "cancel", f"slurm-{parts}@main")
    script = f"from tpi import api\njob = api.Job('slurm-{array}')\nprint(job.cancel(), job.wait(check=False).status())"
    assert ada.run([sys.executable, "-c", script]).out == "True Canceled\n"
    ended = {job["id"]: job["status"] for job in ada.json("job", "list")}
    assert ended[f"slurm-{array}_1"] == ended[f"slurm-{parts}+0"] == "Canceled"


def test_salloc_gives_a_shell_on_the_node_and_modules_load_everywhere(tpi, ada, project):
    tpi.ssh("main", 'mkdir -p /var/lib/tpi/modules/lab; echo \'setenv("LAB", "on")\' > /var/lib/tpi/modules/lab/1.lua')
    try:
        load = "module load lab; echo LAB=$LAB"
        write(ada, "main", "lab.sh", f"#!/bin/bash -eu\n{load}\n")
        ways = f"bash -lc '{load}'; sbatch -QW --export=NONE -o lab.out lab.sh; cat lab.out; {load}; rm lab.*"
        assert ada.ssh("main", ways).split() == ["LAB=on"] * 3
        assert ada.output(project, [load], gpus=0) == "LAB=on\n"
        typed = "echo on $(hostname) with $(command -v vim jq wget numactl htop | wc -l); exit"
        assert "on main-1 with 5" in ada.ssh("main", f"script -qec 'salloc -w main-1' /dev/null <<< '{typed}'")
        assert ada.ssh("main", "sinfo -h -o %R; srun -C H100 --gres=gpu:NVIDIA_H100:1 echo ran") == "main\nran"
        ada.ssh("main", "touch /var/lib/tpi/modules/.modulerc.lua", status=1)
    finally:
        tpi.ssh("main", "rm -r /var/lib/tpi/modules/lab")


def test_srun_and_sbatch_take_the_options_of_pyxis(bob):
    bob.ssh("main-0", IMAGE)
    show = "echo $(</etc/marker) $FROM $SLURM_PROCID $HOSTNAME gpu$CUDA_VISIBLE_DEVICES $USER ${PWD##*/}"
    ranks = bob.ssh("main", f"FROM=job srun -N2 -n4 --gpus-per-node=1 --container-image=tiny.tar bash -c '{show}'")
    assert sorted(ranks.splitlines()) == [f"tiny image {rank} main-{rank // 2} gpu0 bob bob" for rank in range(4)]

    options = (
        "--container-mounts=image/root:/work:ro --container-remap-root --container-env=FROM --container-entrypoint"
    )
    script = f"#!/bin/bash\n#SBATCH --container-image=tiny.tar {options}\necho $UID $FROM $PWD e*; : > new || exit 7\n"
    write(bob, "main", "image/job.sh", script)
    bob.ssh("main", "FROM=job sbatch -W -o image/out image/job.sh", status=7)
    assert bob.ssh("main", "head -2 image/out") == "entered\n0 job /work entry etc"

    assert "pulled only once" in bob("ssh", "main", "--", "srun --container-image=x.sqsh true", status=255).err
    until(lambda: not bob.ssh("main", "for n in main-0 main-1; do ssh $n ls /var/tmp; done | grep tpi-c-", status=None))
    bob.ssh("main", "rm -r image tiny.tar")


def test_a_job_that_has_to_stop_gets_time_to_checkpoint_and_goes_back_in_the_queue(tpi, ada):
    direct, steps = train(ada, "main"), train(ada, "main", "-N2", "srun", ranks=2)
    own = train(ada, "main", "--signal=USR1@30", "srun")
    request = json.dumps({"slurm_ids": [direct, steps, own], "reason": "its budget was spent"})
    tpi.ssh("main", f"echo '{request}' | sudo tpi-node 1 cancel-running")
    for job, saved in ((direct, ["SIGTERM"]), (steps, ["SIGTERM"] * 2), (own, ["SIGUSR1"])):
        await_requeue(ada, "main", job)
        lines = output(ada, "main", job).splitlines()
        assert f"tpi: Job {job} has to stop, since its budget was spent. It goes back in the queue." in lines
        assert [line.split()[-1] for line in lines if line.startswith("saved")] == saved
        assert ("next line" in lines) == (job == own)
    ada.ssh("main", f"scancel {direct} {steps} {own}; rm train.py slurm-*.out")


@pytest.fixture(scope="module", params=[None, "debian:12"], ids=["24.11", "22.05"])
def lab(request, tmp_path_factory):
    """One node, which is login node and worker, with a prolog and an epilog of its own. A requeued job waits 10 s."""
    client = in_a_workspace(tmp_path_factory.mktemp("lab"))
    own = {"Prolog": "/usr/local/bin/note", "Epilog": "/usr/local/bin/note", "AuthInfo": "cred_expire=10"}
    client.edit_stack("lab", instance_type="2xH100", image=request.param, preemption="20s", slurm=own)
    try:
        client("cluster", "create", "--no-input", "--name", "lab")
        note = "#!/bin/sh\necho $SLURM_JOB_ID $SLURM_SCRIPT_CONTEXT >> /var/log/notes\n"
        client.ssh("lab", f"printf %s {shlex.quote(note)} | sudo install /dev/stdin /usr/local/bin/note")
        yield client
    finally:
        client.clean_up()


def state(lab):
    return lab.ssh("lab", "sinfo -h -p main -o '%t %E'")


def await_service(lab):
    until(lambda: state(lab).startswith("idle "), within=120)


@pytest.mark.slow
def test_a_stacks_own_prolog_and_epilog_run_and_a_pushed_job_skips_the_check(lab, project):
    job = submit(lab, "lab", "--wait", "ls /run/tpi-plain-jobs")
    assert output(lab, "lab", job) == job
    until(lambda: lab.ssh("lab", f"grep '^{job} ' /var/log/notes") == f"{job} prolog_slurmd\n{job} epilog_slurmd")
    assert lab.output(project, ["ls /run/tpi-plain-jobs; grep -c ^$SLURM_JOB_ID /var/log/notes"]) == "1\n"


@pytest.mark.slow
def test_a_named_container_lasts_for_the_job_and_has_its_signals_and_pmi(lab):
    lab.ssh("lab", IMAGE)
    steps = """
        srun -n1 --container-image=tiny.tar --container-name=a bash -c 'echo kept > /new'
        srun --mpi=pmi2 --container-name=a bash -c '[ -S /proc/self/fd/$PMI_FD ] && echo $(</new) $PMI_SIZE'
        srun -n1 --container-name=a bash -c 'trap "exit 9" USR1; echo ready; while :; do read -t 1 <> /dev/ptmx; done'
        echo status $?
    """
    job = submit(lab, "lab", "-n2", steps)
    until(lambda: "ready" in output(lab, "lab", job))
    lab.ssh("lab", f"scancel --signal=USR1 {job}")
    until(lambda: "status 9" in output(lab, "lab", job))
    assert output(lab, "lab", job).startswith("kept 2\nkept 2\n")
    write(
        lab, "lab", "bare.sh", "#!/bin/bash\n#SBATCH --export=NONE --container-image=tiny.tar\necho $(</etc/marker)\n"
    )
    assert lab.ssh("lab", "sbatch -QW -o bare.out bare.sh; cat bare.out") == "tiny"


@pytest.mark.slow
def test_a_sick_nodes_job_is_requeued_or_told(lab):
    sicken, mend = f"sudo mv {GPU} /dev/gone", f"sudo mv /dev/gone {GPU}"
    pause = "sudo pkill -STOP -f 'main.py 1 [s]teward'; (sleep 3; sudo pkill -CONT -f 'main.py 1 [s]teward') >&- 2>&- &"
    told = lab("ssh", "lab", "--", f"{pause} {sicken}; srun --gpus=1 echo ran", status=1).out
    assert told == "tpi: lab-0 failed its health checks: it has 1 of its 2 GPUs. Submit the job again.\n"
    lab.ssh("lab", mend)
    await_service(lab)

    job = lab.ssh("lab", f"{pause} {sicken}; sbatch --parsable --gpus=1 --wrap 'echo ran $SLURM_RESTART_COUNT'")
    await_requeue(lab, "lab", job)
    lab.ssh("lab", mend)
    assert lab.finish(f"slurm-{job}")["status"] == "Completed"
    assert output(lab, "lab", job) == "ran 1"

    job = submit(lab, "lab", "--gpus=1", f'echo ran; [ -n "$SLURM_RESTART_COUNT" ] || {{ {sicken}; exit 1; }}')
    await_requeue(lab, "lab", job)
    lab.ssh("lab", mend)
    assert lab.finish(f"slurm-{job}")["status"] == "Completed"
    assert "it has 1 of its 2 GPUs. The job goes back in the queue." in lab.ssh("lab", f"cat slurm-{job}.out.1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "why"),
    [
        ("sudo touch /run/tpi-interruption", "the cloud is taking lab-0 back"),
        ("sbatch -p p6 --gpus=2 --wrap true", "a job of higher priority needs its place"),
        (["reboot", "lab-0", "--force"], "lab-0 is shutting down"),
        (["stop", "lab"], "the cluster is being stopped"),
    ],
    ids=["spot", "preemption", "reboot", "stop"],
)
def test_each_way_to_lose_a_node_gives_notice(lab, event, why):
    job = train(lab, "lab", "-p p1 --gpus=1 --open-mode=append")
    if isinstance(event, str):
        lab.ssh("lab", event)
    else:
        lab("cluster", *event, "--no-input")
        lab("cluster", "start", "lab")
    until(lambda: "saved after SIGTERM" in output(lab, "lab", job))
    lab.ssh("lab", "sudo rm -f /run/tpi-interruption")
    until(lambda: output(lab, "lab", job).count("training") == 2, within=120)
    assert f"since {why}." in output(lab, "lab", job)
    assert "next line" not in output(lab, "lab", job)
    lab("job", "cancel", f"slurm-{job}", "--wait")


@pytest.mark.slow
def test_ranks_that_came_over_ssh_outlive_a_signal_for_steps_and_get_notice(lab):
    job = submit(lab, "lab", "--no-requeue", "sleep 600")
    until(lambda: lab.ssh("lab", f"squeue -h -j {job} -o %t") == "R")
    rank = "trap 'sleep 2; echo saved; exit' TERM; grep SigIgn /proc/self/status; sleep 600 & wait"
    lab.but(SLURM_JOB_ID=job).ssh("lab", f"setsid -f sh -c {shlex.quote(rank)} > rank.out 2>&1 < /dev/null")
    ignored = until(lambda: lab.ssh("lab", "cat rank.out")).split()[-1]
    assert not int(ignored, 16) >> signal.SIGUSR1 - 1 & 1
    lab.ssh("lab", f"for name in USR1 USR2 HUP INT; do scancel --signal=$name {job}; done; sleep 2")
    assert "ssh" in lab.ssh("lab", f"squeue -h --steps -j {job} -o %j").split()
    lab.ssh("lab", "sudo touch /run/tpi-interruption")
    try:
        lab.finish(f"slurm-{job}")
    finally:
        lab.ssh("lab", "sudo rm /run/tpi-interruption")
    assert lab.ssh("lab", "cat rank.out").endswith("saved")
    await_service(lab)


@pytest.mark.slow
def test_a_drain_for_unkillable_processes_lasts_as_long_as_they_do(lab):
    """A frozen process of cgroup v1 outlives SIGKILL, as one does that waits for a driver. On v2 none is stuck."""
    frozen = "/sys/fs/cgroup/freezer/stuck"
    freeze = f"mkdir {frozen} && echo $p > {frozen}/cgroup.procs && echo FROZEN > {frozen}/freezer.state"
    lab.ssh("lab", "sudo rm /run/tpi-health/notes.json; sudo systemctl restart tpi-steward")  # No earlier drain counts.
    stuck = lab.ssh("lab", f'sleep 600 >&- 2>&- <&- & p=$!; sudo sh -c "{freeze}" && echo $p; kill -9 $p')
    try:
        lab.ssh("lab", "sudo scontrol update NodeName=lab-0 State=DRAIN Reason='Kill task failed'")
        until(lambda: state(lab).startswith("drain health: "))
        if stuck:
            until(lambda: f"cannot be killed ({stuck})" in state(lab))
            assert "cannot be killed" in lab("doctor", "lab", status=1).out
    finally:
        lab.ssh("lab", f"echo THAWED | sudo tee {frozen}/freezer.state; sleep 1; sudo rmdir {frozen}", status=None)
    await_service(lab)


@pytest.mark.slow
def test_logins_are_limited_and_jobs_on_the_same_node_are_not(lab):
    uid = lab.ssh("lab", "id -u")
    assert f"/user.slice/user-{uid}.slice/" in lab.ssh("lab", "cat /proc/self/cgroup")
    assert "user.slice" not in lab.ssh("lab", "srun cat /proc/self/cgroup")
    assert lab.ssh("lab", f"systemctl show --value -p TasksMax user-{uid}.slice") == "4096"
    assert lab.ssh("lab", f"systemctl show --value -p MemoryMax user-{uid}.slice").isdecimal()
    for service in ("slurmctld", "slurmdbd", "tpi-mariadb", "munge", "tpi-steward"):
        shown = lab.ssh("lab", f"systemctl show -p ActiveState -p OOMScoreAdjust {service}")
        assert sorted(shown.split()) == ["ActiveState=active", "OOMScoreAdjust=-900"]
