"""What a job finds when it runs."""

import pytest

from tests.support.client import gate, job_file, until, wheel, write_files

# A package index that allows caching, and counts what it serves.
INDEX = """
import http.server
class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()
print("serving")
http.server.HTTPServer(("", 8123), Handler).serve_forever()
"""


def test_fresh_jobs_each_have_an_environment_and_share_a_package_cache(ada, project, tmp_path):
    index = write_files(tmp_path / "index", {"serve.py": INDEX, "tiny/tiny-1.0-py3-none-any.whl": wheel()})
    server = ada.push(index, ["python serve.py"], gpus=0)
    try:
        ada.await_log(server, "serving")
        node = ada.info(server)["node"]
        commands = [
            "! python -c 'import tiny' 2>/dev/null",
            f"pip install -q --index-url http://{node}:8123 --trusted-host {node} tiny",
            "tiny",
            'echo "$VIRTUAL_ENV"',
        ]
        push = ["job", "push", job_file(project, commands, gpus=1), "--fresh"]
        logs = [ada("job", "listen", ada(*push).out.strip()).out.split("\n") for _ in range(2)]
        assert logs[0][0] == logs[1][0] == "tiny works"
        assert logs[0][1] != logs[1][1]
        assert not logs[0][1].startswith("/var/lib/tpi")  # On the node's own disk.
        assert ada.log(server).count("GET /tiny/tiny-1.0-py3-none-any.whl") == 1
    finally:
        ada("job", "cancel", server, "--wait")
    assert ada.ssh("main", "for n in main-0 main-1; do ssh $n ls /var/tmp | grep tpi-j-; done; true") == ""


@pytest.mark.parametrize("ending", ["canceled", "killed", "plain"])
def test_a_job_leaves_nothing_on_its_node_however_it_ends(tpi, project, ending):
    litter = "for d in /tmp /dev/shm $TPI_SCRATCH; do mkdir $d/litter; touch $d/litter/f; chmod 0 $d/litter; done"
    find = "sudo find /tmp /var/tmp /dev/shm -name litter"
    if ending == "plain":
        node = tpi.ssh("main", f"srun sh -c '{litter}; hostname'")
    else:
        job = tpi.running(project, [f"{litter}; echo littered", "sleep 600"], gpus=0)
        tpi.await_log(job, "littered")
        node = tpi.info(job)["node"]
        assert len(tpi.ssh(node, find).split()) == 3
        assert tpi("job", "exec", job, "--", "echo /tmp/* /dev/shm/*").out == "/tmp/litter /dev/shm/litter\n"
        if ending == "canceled":
            tpi("job", "cancel", job)
        else:
            tpi.ssh("main", f"scancel --batch --signal=KILL --name {job}")
        tpi.finish(job)
    until(lambda: not tpi.ssh(node, find, status=None))


def test_a_crash_leaves_no_core_on_the_shared_disk(tpi, project):
    assert tpi.output(project, ["ulimit -c", "ulimit -c unlimited; ulimit -c"], gpus=0) == "0\nunlimited\n"


@pytest.mark.slow
def test_shared_memory_outlasts_its_users_last_logout(tpi, bob, project):
    job = bob.running(project, ["echo batch > /dev/shm/held; echo held", gate("logged-out"), "cat /dev/shm/held"])
    bob.await_log(job, "held")
    node = bob.info(job)["node"]
    assert bob.ssh(node, "echo $XDG_RUNTIME_DIR").startswith("/run/user/")  # logind knows of the session.
    bob.disconnect()
    until(lambda: "bob" not in tpi.ssh(node, "sudo loginctl terminate-user bob; loginctl list-users"))
    bob.ssh("main", "touch logged-out")
    assert bob("job", "listen", job).out.endswith("held\nbatch\n")


@pytest.mark.parametrize("keys", [{}, {"scratch": 1, "memory": "2GB"}], ids=["disk", "memory"])
def test_outputs_behind_links_into_scratch_are_saved_from_every_node(tpi, project, keys):
    commands = [
        "mkdir $TPI_SCRATCH/c /tmp/logs; ln -s $TPI_SCRATCH/c checkpoints; ln -s /tmp/logs logs",
        "echo $RANK > checkpoints/shard-$RANK; echo $RANK > logs/log",
    ]
    job = tpi.push(project, commands, framework="pytorch", nodes=2, gpus=0, outputs=["checkpoints/", "logs/"], **keys)
    assert tpi.finish(job)["warnings"] == []
    assert {path: (project / path).read_text() for path in tpi.json("job", "pull", job)["files"]} == {
        "checkpoints/shard-0": "0\n",
        "checkpoints/shard-1": "1\n",
        "logs/log": "0\n",
        "logs/node-1/log": "1\n",
    }


def test_commands_share_one_bash_and_text_stays_text(tpi, project):
    value = "a 'b' \"c\" $HOME `id` $(id) %j \\n\nsecond line"
    commands = ["mkdir sub && cd sub", "export A=1; f() { echo in-f; }", 'basename "$PWD"; echo $A; f', "printenv V N"]
    title = "it's $(id); #SBATCH --gres=gpu:99"
    job = tpi.push(project, commands, env={"V": value, "N": 3}, title=title, tags=["a b", "ü"])
    assert tpi("job", "listen", job).out == f"sub\n1\nin-f\n{value}\n3\n"
    found = tpi.info(job)
    assert (found["title"], found["tags"], found["cluster"], found["user"]) == (title, ["a b", "ü"], "main", "tpi")
    assert title in tpi("job", "list").out


def test_jobs_get_the_gpus_and_cores_they_ask_for(tpi, project):
    show = 'echo "[$CUDA_VISIBLE_DEVICES] $SLURM_CPUS_PER_TASK"'
    for keys, expected in [({}, "[0,1] 32"), ({"instance_type": "1xH100"}, "[0] 16"), ({"gpus": 0, "cpus": 3}, "[] 3")]:
        assert tpi("job", "listen", tpi.push(project, [show], "main", **keys)).out == expected + "\n"
        until(lambda: not tpi.ssh("main", "sudo squeue -h"))

    jobs = [tpi.push(project, ["echo $(hostname):$SLURM_JOB_GPUS", "sleep 600"], gpus=1) for _ in range(4)]
    for job in jobs:
        tpi.await_log(job, ":")
    assert sorted(tpi.log(job).strip() for job in jobs) == ["main-0:0", "main-0:1", "main-1:0", "main-1:1"]
    for job in jobs:
        tpi("job", "cancel", job, "--wait")


def test_a_job_file_from_windows_runs(tpi, project):
    text = '\ufeffcommands = "echo $SLURM_MEM_PER_NODE"\r\ninstance_type = "1xh100"\r\nmemory = "16Gi"\r\n'
    write_files(project, {"my job.toml": text})
    job, *log = tpi("job", "push", project / "my job.toml", "main", "--listen").out.splitlines()
    assert log == ["16384"]
    assert tpi.info(job)["resources"] == {"gpus": 1, "cpus": 16, "memory_mb": 16384}


def test_the_file_that_init_writes_runs(tpi, project):
    here = tpi.but(cwd=project)
    assert "Python 3." in here("job", "push", here("job", "init").out.strip(), "--listen").out


def test_people_cannot_see_each_others_jobs_or_write_the_ledger(ada, bob, project):
    job = ada.push(write_files(project, {"idea.txt": "ada's"}), ["id -un"])
    assert ada("job", "listen", job).out == "ada\n"
    assert job not in [found["id"] for found in bob.json("job", "list")]
    assert "is ada's" in bob.but(TPI_USER="bob")("job", "info", job, status=1).err
    for path in ("jobs/ada", "uploads/ada", "home/ada", "keys", "slurm"):
        bob.ssh("main", f"ls /var/lib/tpi/{path}", status=2)
    bob.ssh("main", "echo >> /var/lib/tpi/cluster/ledger.jsonl", status=1)
    bob.ssh("main", "sudo -n true", status=1)
    until(lambda: '"user": "ada"' in bob.ssh("main", f"grep {job} /var/lib/tpi/cluster/ledger.jsonl", status=None))


def test_working_by_hand_after_tpi_ssh(bob, project):
    write_files(project, {"tiny-1.0-py3-none-any.whl": wheel(), "train.py": "import tiny; tiny.main()"})
    publish = "git init -q && git add . && git -c user.name=b -c user.email=b@example.invalid commit -qm code"
    bob("job", "push", job_file(project, [publish, "git clone -q --bare . ~/origin.git"]), "--listen")

    steps = "git clone -q origin.git work && cd work && pip install -q --no-index *.whl && python train.py && tiny"
    assert bob.ssh("main", steps) == "tiny works\ntiny works"
    assert bob.ssh("main", "ssh main-1 'hostname && tiny'; srun -N2 python work/train.py").split("\n") == [
        "main-1",
        *["tiny works"] * 3,
    ]
    tools = "tmux -V >/dev/null && echo '#include <Python.h>' | gcc -fsyntax-only $(python3-config --includes) -xc -"
    for node in ("main-jumphost", "main-0", "main-1"):
        assert bob.ssh(node, f"{tools} && hostname") == node
    assert bob("ssh", "main-0", "--", "printf", "%s|", "a b", "--debug", "$HOME").out == "a b|--debug|$HOME|"
    bob.ssh("main", "exit 5", status=5)


def test_a_client_of_another_protocol_is_told_what_to_install(tpi):
    assert "Install tpi 0." in tpi.ssh("main", "echo {} | tpi-node 99 list")
