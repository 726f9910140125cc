from tpi.deploys import slurm_conf
from tpi.formats.descriptor import Descriptor, Node


def test_a_stacks_scheduler_options_go_before_tpis():
    cluster = Descriptor("a", "u", "local", [Node("a-0", "a", 22, "", cpus=1, memory_mb=1)])
    lines = slurm_conf.slurm_conf(cluster, {"schedulerParameters": ["bf_continue"], "KillWait": ["9"]}).lower().split()
    (options,) = (line for line in lines if line.startswith("schedulerparameters="))
    assert options.startswith("schedulerparameters=bf_continue,batch_sched_delay=0,")
    assert [line for line in lines if line.startswith("killwait")] == ["killwait=9"]


def test_a_stacks_prolog_runs_after_tpis_and_a_long_message_timeout_gives_killed_steps_longer():
    cluster = Descriptor("a", "u", "local", [Node("a-0", "a", 22, "", cpus=1, memory_mb=1)])
    lines = slurm_conf.slurm_conf(cluster, {"prolog": ["/opt/ours"], "MessageTimeout": ["90"]}).splitlines()
    assert [line for line in lines if line.lower().startswith("prolog=")] == ["Prolog=/usr/local/lib/tpi/job-prolog"]
    assert {"# tpi's prolog runs: /opt/ours", "UnkillableStepTimeout=450"} <= set(lines)


def test_a_stacks_task_plugins_leave_jobs_confined():
    cluster = Descriptor("a", "u", "local", [Node("a-0", "a", 22, "", cpus=1, memory_mb=1)])
    for own, merged in [
        ("task/affinity", "task/affinity,task/cgroup"),
        ("task/cgroup,task/affinity", "task/cgroup,task/affinity"),
        ("task/none", "task/cgroup"),
    ]:
        lines = slurm_conf.slurm_conf(cluster, {"TaskPlugin": [own]}).split()
        assert [line for line in lines if line.startswith("TaskPlugin=")] == [f"TaskPlugin={merged}"]
