"""Limits, teams and fair share, on two nodes of two GPUs."""

import shlex

import pytest

from tests.support.client import in_a_workspace, job_file, new_key, until

pytestmark = pytest.mark.in_order

LIMITS = {"ada": {}, "bob": {"gpus": 1, "priority": 2, "time": "1h"}, "cyd": {}, "dan": {"gpus": 0, "time": "1m"}}
TEAMS = {"vision": {"members": ["ada", "bob"], "shares": 3, "limits": {"gpus": 2}}, "speech": {"members": ["bob"]}}
SBATCH = "sbatch --parsable -o /dev/null --wrap 'sleep 600'"
# Each would hold two GPUs or more.
GREEDY = [
    "-G2",
    "-G1 --exclusive",
    "--exclusive",
    "--gres=gpu:h100:2",
    "-N2 --gres=gpu:1",
    "-n2 --gpus-per-task=1",
    "-N2 --gpus-per-socket=1 --sockets-per-node=1",
    "-n2 --ntasks-per-gpu=1",
    "-G1 : -G1",
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    client = in_a_workspace(tmp_path_factory.mktemp("lab"))
    client.users = {name: {"keys": [new_key(client.home / name)], "limits": own} for name, own in LIMITS.items()}
    client.users["bob"]["default_team"] = "vision"
    client.edit_stack("lab", instance_type="2xH100", nodes=2, users=client.users, teams=TEAMS, price_per_node_hour=36)
    try:
        client("cluster", "create", "--no-input", "--name", "lab")
        yield client
    finally:
        client.clean_up()


@pytest.fixture(autouse=True)
def _empty_queue(lab):
    until(lambda: not lab.ssh("lab", "sudo squeue -h -o %F | xargs -r sudo scancel; sudo squeue -h"))


def person(lab, name):
    return lab.but(TPI_SSH_KEY=lab.home / name, TPI_USER=name)


def submit(who, *flags):
    """Each job's id, or the words with which it was refused."""
    return who.ssh("lab", "; ".join(f"echo $({SBATCH} {each} 2>&1)" for each in flags)).splitlines()


def queue(lab, fields, *filters):
    return lab.ssh("lab", shlex.join(["sudo", "squeue", "-h", "-r", "-S", "i", "-o", fields, *filters])).splitlines()


def held(lab, user):
    """The GPUs that Slurm has really given to someone."""
    shown = lab.ssh("lab", f"sudo squeue -h -t R,CF -u {user} -O tres-alloc:200 | grep -o 'gres/gpu=[0-9]*' || true")
    return sum(int(each.partition("=")[2]) for each in shown.split())


def test_no_flag_and_no_later_command_gets_round_a_users_limits(lab):
    bob = person(lab, "bob")
    refused = submit(bob, "-G2", "-t 61", "-t 0", "-p p3", "-p main", "-q normal", "-A root", "--nice=-5")
    assert not any(map(str.isdecimal, refused)), refused
    submit(bob, *GREEDY)
    last, either = submit(bob, "-A speech -G1 --array=1-2", "-p p6,p1")
    until(lambda: queue(lab, "%T %P %l", "-j", f"{last}_1") == ["RUNNING p2-keep 1:00:00"])
    (other,) = submit(bob, "-G1")
    until(lambda: queue(lab, "%r", "-j", f"{last}_2,{other}") == ["QOSMaxGRESPerUser"] * 2)
    until(lambda: queue(lab, "%T %P", "-j", either) == ["RUNNING p1"])

    changes = ("QOS=normal", "Partition=p6", "Priority=999999", "TimeLimit=100", "Account=speech", "Gres=gpu:2")
    tries = [f"update JobId={other} {change}" for change in changes] + [f"update JobId={last}_1 TimeLimit=100"]
    bob.ssh("lab", "; ".join(f"scontrol {each}" for each in [*tries, f"top {other}"]), status=None)
    assert "salloc: error" in bob("ssh", "lab", "--", "salloc --immediate=1 -G1 true", status=1).err
    assert queue(lab, "%T %P %q", "-j", other) == ["PENDING p2-keep user-bob"]
    assert (queue(lab, "%l", "-j", f"{last}_1"), held(lab, "bob")) == (["1:00:00"], 1)
    assert person(lab, "cyd").ssh("lab", "srun -p p1 -G2 echo not held up") == "not held up"


def test_a_team_shares_its_gpus_a_unix_group_and_a_row_of_the_costs(lab, project):
    ada, bob = person(lab, "ada"), person(lab, "bob")
    for keys, said in (({"nodes": 2}, "the limit of your team 'vision'"), ({"team": "speech"}, "no such team")):
        assert said in ada("job", "push", job_file(project, ["true"], **keys), status=2).err
    first = ada.running(project, ["sleep 600"], nodes="1-2")
    waiting = bob.push(project, ["true"], gpus=1)
    assert bob.output(project, ["id -Gn | xargs -n1 | grep -e vision -e speech | sort"], gpus=1, team="speech") == (
        "speech\nvision\n"
    )
    until(lambda: "the GPU limit of your team, vision" in bob.info(waiting)["reason"])
    assert f"team vision hold 2 of the team's limit of 2: {first} (ada" in " ".join(
        bob("job", "why", waiting).out.split()
    )
    ada("job", "cancel", first)
    assert [bob.finish(waiting)[key] for key in ("status", "team")] == ["Completed", "vision"]
    costs = {row["team"]: row["cost"] for row in lab.json("cost", "--by", "team")["teams"]}
    assert min(costs["vision"], costs["speech"]) > 0


@pytest.mark.slow
def test_tpis_jobs_are_held_to_the_limits_and_get_time_to_save(lab, project):
    bob, dan = person(lab, "bob"), person(lab, "dan")
    for keys in ({"gpus": 2}, {"priority": 3}, {"time_limit": "61m"}):
        refusal = bob("job", "push", job_file(project, ["true"], **{"gpus": 1} | keys), status=2).err
        assert "your limit on cluster 'lab' is" in refusal
    first = bob.running(project, ["sleep 600"], gpus=1, nodes="1-2")
    assert [bob.info(first)[key] for key in ("nodes", "priority", "time_limit")] == [1, 2, 3600]
    second = bob.push(project, ["[ $TPI_ATTEMPT = 2 ]"], gpus=1, retries=1, retry_on="error")
    until(lambda: "under your GPU limit" in bob.info(second)["reason"])
    assert "your limit" in bob("job", "edit", second, "--priority", "6", status=2).err
    assert bob.json("job", "edit", second, "--priority", "1")["priority"] == 1
    bob("job", "cancel", first)
    assert bob.finish(second)["status"] == "Completed"

    assert not submit(dan, "-G1")[0].isdecimal()
    job = dan.running(project, ["sleep 600"], gpus=0)
    submit(dan, f"-J {job}")
    lab.ssh("lab", "sudo systemctl start tpi-advance")
    until(lambda: queue(lab, "%l", "-u", "dan") == ["16:00", "1:00"])
    assert lab.ssh("lab", "sudo squeue -h -S i -u dan -O admin_comment:50 | grep -c tpi:extended") == "1"


@pytest.mark.slow
def test_whoever_has_used_less_goes_first(lab, project):
    cyd = person(lab, "cyd")
    submit(cyd, "-N2 --gres=gpu:2")
    until(lambda: held(lab, "cyd") == 4)
    earlier, later = cyd.push(project, ["true"], nodes=2), lab.push(project, ["true"], nodes=2)
    until(lambda: cyd.info(earlier)["queue_position"] == 2, 150)
    assert "used less of their fair share" in cyd.info(earlier)["reason"]
    assert "Later jobs of tpi go first" in cyd("job", "why", earlier).out
    cyd.ssh("lab", "scancel -t R -u cyd")
    assert lab.finish(later)["started"] < cyd.finish(earlier)["started"]


@pytest.mark.slow
def test_a_change_by_hand_is_drift(lab):
    changes = """
        modify qos user-bob set MaxTRESPerUser=gres/gpu=4,cpu=9
        modify account vision set Fairshare=50
        modify user ada set AdminLevel=Operator
        add user cyd account=vision
    """
    lab.ssh("lab", f"echo {shlex.quote(changes)} | sudo sacctmgr -i; sudo gpasswd -d bob speech")
    found = " ".join(lab("plan", "--drift", status=None).out.split())
    for said in ("QOS user-bob has", "Fairshare=50", "AdminLevel=Operator", "cyd with vision", "bob was taken out"):
        assert said in found
    lab.up("lab", "--refresh")
    assert lab.ssh("lab", "sudo tpi-node 1 associations-match && id -Gn bob | grep -o speech") == "speech"
    until(lambda: lab.ssh("lab", "sacctmgr -nP show association user=cyd format=account") == "root")


@pytest.mark.slow
def test_jobs_live_through_a_change_of_teams_and_limits(lab):
    ada, cyd = person(lab, "ada"), person(lab, "cyd")
    running, waiting = submit(ada, "-G2", "-G2")
    long, later = submit(cyd, "--hold -p p5 -t 2-0", "--hold -t 2-0")
    until(lambda: held(lab, "ada") == 2)
    users = {name: user for name, user in lab.users.items() if name != "bob"}
    users["cyd"] = users["cyd"] | {"limits": {"priority": 4, "time": "1h"}}
    lab.edit_stack("lab", users=users, teams={"robots": {"members": ["ada"]}, "mysql": {"members": []}})
    assert "teams.mysql" in lab("plan", status=1).text
    lab.ssh("lab", "sudo groupadd taken")
    lab.edit_stack("lab", teams={"taken": {"members": ["ada"]}})
    assert "already has a group of that name" in lab.up("lab", status=1).text

    lab.edit_stack("lab", teams={"robots": {"members": ["ada"]}})
    planned = " ".join(lab("plan", status=None).out.split())
    assert "ada joins the team robots" in planned
    assert "the waiting jobs of ada then count for the team robots" in planned
    lab.up("lab")
    assert not submit(ada, "-A vision")[0].isdecimal()
    until(lambda: queue(lab, "%T %a", "-j", f"{running},{waiting}") == ["RUNNING vision", "RUNNING robots"])
    ada.ssh("lab", f"scancel {running}")  # The two have all the cores.
    cyd.ssh("lab", f"scontrol release {long}")
    until(lambda: queue(lab, "%T %P %q %l", "-j", long) == ["RUNNING p4 user-cyd 1:00:00"])
    assert ada.ssh("lab", "srun id -Gn | xargs -n1 | grep -e robots -e vision") == "robots"
    left = "sacctmgr -nP show association format=account,user; sacctmgr -nP show qos format=name"
    until(lambda: not any(name in lab.ssh("lab", left) for name in ("vision", "speech", "bob")), 180)

    assert queue(lab, "%l", "-j", later) == ["1:00:00"]
    lab.edit_stack("lab", users=users | {"cyd": users["cyd"] | {"limits": {"priority": 4, "time": "3d"}}})
    lab.up("lab")
    until(lambda: queue(lab, "%l", "-j", later) == ["2-00:00:00"])
