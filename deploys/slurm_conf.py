"""The text of Slurm's configuration, for versions 22.05 (Debian 12) to 23.11 (Ubuntu 24.04)."""

from tpi.deploys import job_tmp, slurm_limits
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node
from tpi.node.daemon.power_control import WAKE_WITHIN
from tpi.node.jobs import records
from tpi.node.slurm import priorities

JOB_ENDED = "/usr/local/lib/tpi/job-ended"
SUSPEND, RESUME, AWAIT_NODES = (f"/usr/local/lib/tpi/{name}" for name in ("suspend", "resume", "await-nodes"))

_LISTS = ("schedulerparameters", "slurmctldparameters")
_HEADER = "# Written by tpi from the cluster's stack file. Edits here are lost.\n"


def slurm_conf(cluster: Descriptor, own: dict[str, list[str]]) -> str:
    """`own` are the stack's settings, which replace tpi's and add to its partition."""
    login = cluster.login
    local = cluster.provider == "local"
    settings = {
        "ClusterName": cluster.id,
        "SlurmctldHost": f"{login.hostname}({login.ip})" if login.hostname else login.name,
        "SlurmUser": "slurm",
        "StateSaveLocation": layout.SLURM_STATE,
        "SlurmdSpoolDir": "/var/lib/slurm/slurmd",
        "SlurmctldPidFile": "/run/slurmctld.pid",
        "SlurmdPidFile": "/run/slurmd.pid",
        "SlurmctldLogFile": "/var/log/slurm/slurmctld.log",
        "SlurmdLogFile": "/var/log/slurm/slurmd.log",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/cgroup",
        "TaskPlugin": "task/cgroup",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "PriorityType": "priority/basic",
        "GresTypes": "gpu",
        # Without the first, a job waits up to three more seconds to be looked at.
        "SchedulerParameters": f"batch_sched_delay=0,sched_interval=2,bf_interval=2,bf_window={priorities.WINDOW}",
        # A restarted container or a replaced node has a new address.
        "CommunicationParameters": "NoAddrCache",
        "SlurmdParameters": "config_overrides",
        "ReturnToService": 2,
        "SlurmdTimeout": 20 if local else 120,
        # After a plain `scancel`: the job's grace, and then time to save its outputs.
        "KillWait": records.DEFAULT_GRACE + 90,
        "JobCompType": "jobcomp/script",
        "JobCompLoc": JOB_ENDED,
        "PrivateData": "jobs",  # Or everyone could read each job's command.
        "PropagateResourceLimits": "NONE",
        "TaskProlog": layout.VARIABLES,
        "UsePAM": "yes",  # For each job's own /tmp and /dev/shm, which the epilog removes.
        "Epilog": job_tmp.EPILOG,
        **slurm_limits.settings(cluster),
    }
    if cluster.scheduling.get("preemption"):
        settings |= {"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}
        settings["SlurmctldParameters"] = "preempt_send_user_signal"  # To the runner alone, which passes it on.
    if cluster.sleeps:
        settings["SchedulerParameters"] = f"{settings['SchedulerParameters']},sbatch_wait_nodes"
        others = [settings["SlurmctldParameters"]] if "SlurmctldParameters" in settings else []
        settings |= {
            "SlurmctldParameters": ",".join(map(str, [*others, "power_save_interval=1", "cloud_dns"])),
            "PrivateData": "jobs,cloud",  # Or Slurm 22.05 lists no worker that is asleep.
            "SuspendProgram": SUSPEND,
            "ResumeProgram": RESUME,
            "ResumeFailProgram": SUSPEND,
            "PrologSlurmctld": AWAIT_NODES,
            "SuspendTime": 366 * 86_400,  # The steward says when. With no time at all, power saving would be off.
            "SuspendTimeout": 60 if cluster.provider == "aws" else 5,
            "ResumeTimeout": WAKE_WITHIN[cluster.provider],
            **dict.fromkeys(("SuspendRate", "ResumeRate"), 0),
        }
    epilogs = [path for key, paths in own.items() if key.lower() == "epilog" for path in paths]
    own = {key: values for key, values in own.items() if key.lower() != "epilog"}
    for key in own:  # Slurm takes the first mention of an option, and tpi's features depend on the others.
        if ours := next((value for name, value in settings.items() if name.lower() == key.lower() in _LISTS), None):
            own = own | {key: [",".join([*own[key], str(ours)])]}
    lines = [f"{key}={value}" for key, value in settings.items() if key.lower() not in map(str.lower, own)]
    # Of any other node, a controller that has restarted knows the GPUs only once it is on, and gives its job none.
    state = " State=CLOUD" * cluster.sleeps
    for node in cluster.workers:
        gres = f" Gres=gpu:{str(node.gpu_model).lower()}:{node.gpus}" if node.gpus else ""
        address = f" NodeAddr={node.ip}" if node.ip else ""
        lines.append(f"NodeName={node.name}{address} CPUs={node.cpus} RealMemory={node.memory_mb}{gres}{state}")
    lines += _partitions(cluster)
    lines += [f"{key}={value}" for key, values in own.items() for value in values]
    lines += [job_tmp.NEXT_EPILOG + path for path in epilogs]
    return _HEADER + "\n".join(lines) + "\n"


def _partitions(cluster: Descriptor) -> list[str]:
    """The same ones with or without preemption, since Slurm kills the jobs of a partition that goes."""
    shares = f"DefMemPerCPU={min(node.memory_mb // node.cpus for node in cluster.workers)}"
    if per_gpu := [node.cpus // node.gpus for node in cluster.workers if node.gpus]:
        shares += f" DefCpuPerGPU={min(per_gpu)}" * bool(min(per_gpu))
    grace = cluster.scheduling.get("preemption")

    def line(name: str, priority: int, preemptible: bool) -> str:
        mode = f" GraceTime={grace + records.DEFAULT_GRACE}" if grace and preemptible else " PreemptMode=OFF"
        return f"PartitionName={name} Nodes=ALL State=UP {shares} PriorityTier={priority}{mode * bool(grace)}"

    return [
        line(priorities.PLAIN, priorities.DEFAULT_PRIORITY, False) + " Default=YES",
        *(line(name, *kind) for name, kind in priorities.PARTITIONS.items()),
    ]


def gres_conf(cluster: Descriptor) -> str:
    device = layout.PLACEHOLDER_DEVICE if cluster.placeholder_gpus else layout.DEVICE
    return _HEADER + "".join(_gres_line(node, device) for node in cluster.workers if node.gpus)


def _gres_line(node: Node, device: str) -> str:
    model = str(node.gpu_model).lower()
    files = device + (f"[0-{node.gpus - 1}]" if node.gpus > 1 else "0")
    amd = node.hardware["gpu_vendor"] == "amd" if node.hardware else model.startswith("mi")
    flags = "amd_gpu_env" if amd else "nvidia_gpu_env"
    return f"NodeName={node.name} Name=gpu Type={model} File={files} Flags={flags}\n"


def cgroup_conf(unified: bool, memory: bool) -> str:
    """Left to choose, Slurm refuses a host that mounts both versions."""
    return _HEADER + f"CgroupPlugin=cgroup/v{2 if unified else 1}\n" + "ConstrainRAMSpace=yes\n" * memory
