"""The keys of slurm.conf, from the table `slurm_conf_options` of each Slurm that nodes can have."""

from collections.abc import Iterable

from tpi import text
from tpi.errors import Refused
from tpi.spec.systems import DEBIAN_12, DEBIAN_13, TESTED, UBUNTU_24, System

_IN_ALL = """
    AccountingStorageBackupHost AccountingStorageEnforce AccountingStorageExternalHost AccountingStorageHost
    AccountingStorageLoc AccountingStorageParameters AccountingStoragePass AccountingStoragePort
    AccountingStorageTRES AccountingStorageType AccountingStorageUser AccountingStoreFlags AccountingStoreJobComment
    AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInfinibandType AcctGatherInterconnectType
    AcctGatherNodeFreq AcctGatherProfileType AllowSpecResourcesUsage AuthAltParameters AuthAltTypes AuthInfo
    AuthType BackupAddr BackupController BatchStartTimeout BcastExclude BcastParameters BurstBufferParameters
    BurstBufferType CliFilterPlugins ClusterName CommunicationParameters CompleteWait ControlAddr ControlMachine
    CoreSpecPlugin CpuFreqDef CpuFreqGovernors CredType CryptoType DebugFlags DefCPUPerGPU DefMemPerCPU DefMemPerGPU
    DefMemPerNode DependencyParameters DisableRootJobs DownNodes EioTimeout EnforcePartLimits Epilog EpilogMsgTime
    EpilogSlurmctld ExtSensorsFreq ExtSensorsType FairShareDampeningFactor FastSchedule FederationParameters
    FirstJobId FrontendName GetEnvTimeout GpuFreqDef GresTypes GroupUpdateForce GroupUpdateTime HealthCheckInterval
    HealthCheckNodeState HealthCheckProgram InactiveLimit InteractiveStepOptions JobAcctGatherFrequency
    JobAcctGatherParams JobAcctGatherType JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPort JobCompType
    JobCompUser JobContainerType JobCredentialPrivateKey JobCredentialPublicCertificate JobFileAppend JobRequeue
    JobSubmitPlugins KeepAliveTime KillOnBadExit KillWait LaunchParameters LaunchType Licenses LogTimeFormat
    MailDomain MailProg MaxArraySize MaxDBDMsgs MaxJobCount MaxJobId MaxMemPerCPU MaxMemPerNode MaxNodeCount
    MaxStepCount MaxTasksPerNode MCSParameters MCSPlugin MessageTimeout MinJobAge MpiDefault MpiParams
    NodeFeaturesPlugins NodeName NodeSet OverTimeLimit PartitionName PluginDir PlugStackConfig PowerParameters
    PowerPlugin PreemptExemptTime PreemptMode PreemptType PrEpParameters PrEpPlugins PriorityCalcPeriod
    PriorityDecayHalfLife PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityParameters
    PrioritySiteFactorParameters PrioritySiteFactorPlugin PriorityType PriorityUsageResetPeriod PriorityWeightAge
    PriorityWeightAssoc PriorityWeightFairshare PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS
    PriorityWeightTRES PrivateData ProctrackType Prolog PrologEpilogTimeout PrologFlags PrologSlurmctld
    PropagatePrioProcess PropagateResourceLimits PropagateResourceLimitsExcept RebootProgram ReconfigFlags
    RequeueExit RequeueExitHold ResumeFailProgram ResumeProgram ResumeRate ResumeTimeout ResvEpilog ResvOverRun
    ResvProlog ReturnToService RoutePlugin SallocDefaultCommand SbcastParameters SchedulerParameters
    SchedulerTimeSlice SchedulerType ScronParameters SelectType SelectTypeParameters SlurmctldAddr SlurmctldDebug
    SlurmctldHost SlurmctldLogFile SlurmctldParameters SlurmctldPidFile SlurmctldPort SlurmctldPrimaryOffProg
    SlurmctldPrimaryOnProg SlurmctldSyslogDebug SlurmctldTimeout SlurmdDebug SlurmdLogFile SlurmdParameters
    SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdSyslogDebug SlurmdTimeout SlurmdUser SlurmSchedLogFile
    SlurmSchedLogLevel SlurmUser SrunEpilog SrunPortRange SrunProlog StateSaveLocation SuspendExcNodes
    SuspendExcParts SuspendProgram SuspendRate SuspendTime SuspendTimeout SwitchParameters SwitchType TaskEpilog
    TaskPlugin TaskPluginParam TaskProlog TCPTimeout TmpFS TopologyParam TopologyPlugin TrackWCKey TreeWidth
    UnkillableStepProgram UnkillableStepTimeout UsePAM VSizeFactor WaitTime X11Parameters
"""
_ONLY_IN = {
    "CertmgrParameters": (DEBIAN_13,),
    "CertmgrType": (DEBIAN_13,),
    "DataParserParameters": (DEBIAN_13,),
    "HashPlugin": (DEBIAN_13,),
    "MaxBatchRequeue": (UBUNTU_24, DEBIAN_13),
    "PreemptParameters": (UBUNTU_24, DEBIAN_13),
    "SchedulerAuth": (DEBIAN_12, UBUNTU_24),
    "SlurmctldPlugstack": (DEBIAN_12,),
    "SuspendExcStates": (UBUNTU_24, DEBIAN_13),
    "TLSParameters": (DEBIAN_13,),
    "TLSType": (DEBIAN_13,),
}
_ALL = (*_IN_ALL.split(), *_ONLY_IN)


def require_known(key: str) -> None:
    if key.lower() not in map(str.lower, _ALL):
        raise ValueError("Slurm has no such setting." + (text.suggest(key, _ALL) or " See `man slurm.conf`."))


def _systems_with(key: str) -> tuple[System, ...]:
    return next((found for name, found in _ONLY_IN.items() if name.lower() == key.lower()), TESTED)


def only_in(key: str) -> str | None:
    """The versions that have this key, in words, if another lacks it."""
    found = _systems_with(key)
    return None if found == TESTED else " or ".join(f"Slurm {each.slurm} ({each})" for each in found)


def lacked_by(system: System, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if system not in _systems_with(key)]


def require_in(system: System, keys: Iterable[str]) -> None:
    for key in lacked_by(system, keys):
        raise Refused(f"slurm.{key}: only {only_in(key)} has this, and the nodes get {system.with_slurm}.")
