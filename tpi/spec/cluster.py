"""The `tpi:cluster` table of a stack file."""

import base64
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tpi import durations, text
from tpi.errors import BadInput, TpiError
from tpi.files import is_inside
from tpi.formats import storage_descriptor
from tpi.node.jobs.records import DEFAULT_GRACE, JOB_ID
from tpi.spec import names, slurm_keys
from tpi.spec.catalog import InstanceType
from tpi.spec.job_parts import MAX_NODES, Image
from tpi.spec.monitoring import Checks, Webhook
from tpi.spec.providers import ec2
from tpi.spec.providers.aws import AwsCluster
from tpi.spec.providers.kubernetes import KubernetesCluster
from tpi.spec.providers.ssh import Endpoint, SshCluster
from tpi.spec.quote import Market, Quote
from tpi.spec.reading import Model, is_as_stored
from tpi.spec.values import (
    FORMAT,
    Count,
    Dollars,
    Format,
    Priority,
    Provider,
    PublicKeys,
    Seconds,
    Text,
    Texts,
    listed,
    lowered,
    matching,
    repeated,
)

# Users and groups that Debian, Ubuntu, Slurm or tpi itself already have.
_SYSTEM_NAMES = """
    _apt adm audio backup bin cdrom crontab daemon dialout dip disk fax floppy games input irc kmem kvm list
    lp mail man messagebus munge news nobody nogroup operator plugdev proxy render root sasl sgx shadow slurm
    src sshd staff sudo sync sys tape tty users utmp uucp video voice www-data
"""
_SLURM_RESERVED = """
    AuthType ClusterName ControlMachine GresTypes Include JobCompLoc JobCompType NodeName PreemptMode PreemptType
    PrivateData ProctrackType SelectType SlurmctldHost SlurmdUser SlurmUser StateSaveLocation TaskProlog
"""
_NEEDS = {
    "ssh": "its machines: `ssh: {hosts: [gpu1, gpu2]}`",
    "aws": "`aws: {region: us-east-1, ssh_from: [YOUR_ADDRESS]}`, or --region and --ssh-from",
    "kubernetes": "`kubernetes: {context: CONTEXT, namespace: NAMESPACE}`, or --context and --namespace",
}
_USUAL_SLURM = {"local": slurm_keys.DEBIAN, "aws": slurm_keys.UBUNTU}
TABLES = tuple(_NEEDS)  # Each provider's own keys are under its name.


def check_user_name(name: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_.-]{0,31}", name):
        raise ValueError("a user's name has up to 32 lower-case letters, digits, dots, dashes and underscores.")
    if name in _SYSTEM_NAMES.split() or name == names.OPERATOR_USER or name.startswith(("tpi-", "systemd-")):
        raise ValueError("the system uses this name. Choose another.")
    return name


class Limits(Model):
    gpus: Count | None = Field(None, ge=0)  # In use at once.
    priority: Priority | None = None
    time: Seconds | None = None  # Of a job.


class UserSpec(Model):
    keys: PublicKeys = Field(min_length=1)
    sudo: bool = False
    uid: Count | None = Field(None, ge=1000, le=names.LAST_UID)
    limits: Limits = Limits()


def attachment(entry: str) -> tuple[str, bool]:
    """An entry of `storage`: the id, and whether it is read-only."""
    storage, _, mode = entry.strip().partition(":")
    if mode not in ("", "ro", "rw"):
        raise ValueError(f"expected '{storage}', or '{storage}:ro' for read-only.")
    try:
        return names.check_id(storage), mode == "ro"
    except BadInput as error:
        raise ValueError(str(error)) from None


def _attachments(entries: list[str]) -> list[str]:
    if twice := repeated(attachment(entry)[0] for entry in entries):
        raise ValueError(f"'{twice}' is listed twice.")
    return entries


def _deploy(path: str) -> str:
    if not is_inside(path := path.removeprefix("./")) or not path.endswith(".py"):
        raise ValueError("expected the path of a pyinfra file from the workspace's root, such as site/tools.py.")
    return path


def _slurm_key(key: str, info: ValidationInfo) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", key):
        raise ValueError("not the name of a setting in slurm.conf.")
    if key.lower() in _SLURM_RESERVED.lower().split():
        raise ValueError("tpi sets this one, and its jobs depend on that.")
    if not is_as_stored(info):
        slurm_keys.require_known(key)
    return key


def _yes_or_no(value: Any) -> Any:
    return ["YES" if value else "NO"] if isinstance(value, bool) else listed(value)


def _switch_as_grace(value: Any) -> Any:
    return {"true": f"{DEFAULT_GRACE}s", "false": None}.get(str(value).lower(), value)


def _off_as_none(value: Any) -> Any:
    return None if str(value).strip().lower() in ("false", "off", "never", "none") else value


def _private_bucket(entry: str) -> str:
    bucket, read_only = attachment(entry)
    if read_only:
        raise ValueError("this bucket is written to, so it cannot be read-only.")
    return bucket


def _backup_interval(value: Any) -> str:
    if _off_as_none(value) is None:
        return "never"
    if (seconds := durations.seconds(value)) < 3600:
        raise ValueError("expected 1h or more, or `never`.")
    return text.duration(seconds)


_Patience = Annotated[Annotated[Seconds, Field(ge=5)] | None, BeforeValidator(_off_as_none)]
_Package = Annotated[Text, matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", "the name of a Debian or Ubuntu package")]
_SlurmLine = Annotated[Text, matching(r"[^\x00-\x1f#\\]+", "one line, with no # or backslash")]


class ClusterSpec(Model):
    """A Slurm cluster. docs/stacks.md describes each key."""

    format: Format = FORMAT
    provider: Provider = "local"
    instance_type: Text
    nodes: Count = Field(1, ge=1, le=MAX_NODES)
    jumphost: bool | None = None
    name: Text | None = None
    deletion_protection: bool = False
    admins: PublicKeys = []
    users: dict[Annotated[str, AfterValidator(check_user_name)], UserSpec] = {}
    storage: Annotated[Texts, AfterValidator(_attachments)] = []
    archive: Annotated[Text, AfterValidator(_private_bucket)] | None = None
    backup: Annotated[Text, AfterValidator(_private_bucket)] | None = None
    backup_every: Annotated[str, BeforeValidator(_backup_interval)] | None = None
    backup_keep: Count | None = Field(None, ge=1)
    price_per_node_hour: Dollars | None = None
    idle_stop: _Patience = None
    gpu_idle_limit: _Patience = None
    budget: Annotated[Dollars, Field(gt=0)] | None = None
    budget_period: Annotated[Literal["total", "month"], BeforeValidator(lowered)] = "total"
    for_job: Annotated[Text, matching(JOB_ID.pattern.replace("j-", "[js]-"), "a job's id")] | None = None
    webhook: Webhook | None = None
    skip_checks: Checks = []
    limits: Limits = Limits()
    preemption: Annotated[Seconds | None, BeforeValidator(_switch_as_grace)] = None
    images: dict[Annotated[str, matching(r"[a-z0-9][a-z0-9_.-]*", "a plain lower-case name")], Image] = {}
    packages: Annotated[list[_Package], BeforeValidator(listed)] = []
    slurm: dict[
        Annotated[str, AfterValidator(_slurm_key)], Annotated[list[_SlurmLine], BeforeValidator(_yes_or_no)]
    ] = {}
    deploys: Annotated[list[Annotated[Text, AfterValidator(_deploy)]], BeforeValidator(listed)] = []
    image: Annotated[Text, matching(r"\w[\w./:@-]*", "an image such as ubuntu:24.04")] | None = None
    driver: Annotated[Text, matching(r"\d+(\.\d+){0,2}", 'a version such as "580" or "6.4.1"')] | None = None
    ssh: SshCluster | None = None
    aws: AwsCluster | None = None
    kubernetes: KubernetesCluster | None = None

    @field_validator("instance_type")
    @classmethod
    def _listed(cls, name: str, info: ValidationInfo) -> str:
        if info.data.get("provider") == "aws":
            return ec2.check_name(name)
        if info.data.get("provider") == "local":
            InstanceType.parse(name).require_listed()
        return str(InstanceType.parse(name))

    @model_validator(mode="after")
    def _suits_the_provider(self) -> "ClusterSpec":
        for table in TABLES:
            if getattr(self, table) and self.provider != table:
                raise ValueError(f"`{table}` needs `provider: {table}`.")
        if self.provider == "local":
            if self.driver:
                raise ValueError("driver: the GPUs of `local` are placeholders, and have none. Remove this key.")
            return self
        if not getattr(self, self.provider):
            raise ValueError(f"`provider: {self.provider}` needs {_NEEDS[self.provider]}.")
        if not self.admins:
            raise ValueError(f"admins: `{self.provider}` needs the public keys of those who may update the cluster.")
        if self.kubernetes:
            if self.driver:
                raise ValueError(
                    "driver: on `kubernetes` it is the machine's, which a pod cannot change. Remove this key."
                )
            if not self.image or self.image.startswith("ami-"):
                raise ValueError("image: `kubernetes` needs the name that `tpi image build NAME --push` prints.")
            return self
        if not self.ssh:
            if self.driver:
                raise ValueError("driver: on `aws` it comes with the image, as does what depends on it. Set `image`.")
            if self.image and not re.fullmatch(r"ami-[0-9a-f]{8,17}", self.image):
                raise ValueError("image: on `aws`, expected an id such as ami-0123456789abcdef0.")
            return self
        if self.image:
            raise ValueError("image: tpi does not install the system of an `ssh` machine. Remove this key.")
        if "nodes" in self.model_fields_set and self.nodes != len(self.ssh.hosts):
            raise ValueError(
                f"nodes = {self.nodes}, but ssh.hosts lists {len(self.ssh.hosts)}. Edit that list instead."
            )
        if self.jumphost is not None and self.jumphost != bool(self.ssh.jumphost):
            raise ValueError("jumphost: on `ssh`, name the machine in `ssh.jumphost`, and remove this key.")
        return self

    @model_validator(mode="after")
    def _limits_can_hold(self) -> "ClusterSpec":
        taken = [key for key in self.slurm if key.lower() in ("licenses", "jobsubmitplugins")]
        if taken and self.scheduling()["limits"]:
            raise ValueError(f"slurm.{taken[0]}: `limits` work through this setting. Remove one of the two.")
        return self

    @model_validator(mode="after")
    def _suits_its_slurm(self, info: ValidationInfo) -> "ClusterSpec":
        for key in self.slurm if self.slurm_version and not is_as_stored(info) else ():
            if (version := slurm_keys.only_in(key)) not in (None, self.slurm_version):
                raise ValueError(f"slurm.{key}: only {version} has this, and the nodes get {self.slurm_version}.")
        return self

    @model_validator(mode="after")
    def _can_stop(self) -> "ClusterSpec":
        for key in ("idle_stop", "budget", "for_job"):
            if getattr(self, key) and self.unstoppable:
                raise ValueError(f"{key}: {self.unstoppable}. Remove this key.")
        if self.gpu_idle_limit and "xMI" in self.instance_type:
            raise ValueError("gpu_idle_limit: tpi can tell only whether NVIDIA's GPUs are idle. Remove this key.")
        if "budget" in self.model_fields_set and not self.budget:
            raise ValueError("budget: has no value, and so would limit nothing. Give it one, or remove it.")
        if self.budget and not self.aws and not self.price():  # AWS is asked for a price that the catalog lacks.
            raise ValueError("budget: this cluster has no price to count against it. Set `price_per_node_hour`.")
        if self.for_job and (self.deletion_protection or not self.archive):
            raise ValueError("for_job: such a cluster goes with its job, so it has an `archive` and no protection.")
        if self.idle_stop and (
            taken := [key for key in self.slurm if re.match("suspend|resume|prologslurmctld", key, re.I)]
        ):
            raise ValueError(f"slurm.{taken[0]}: `idle_stop` works through this setting. Remove one of the two.")
        return self

    @model_validator(mode="after")
    def _buckets_stay_private(self) -> "ClusterSpec":
        for key, bucket in self.private_buckets().items():
            if bucket in self.attachments():
                raise ValueError(f"{key}: '{bucket}' is also in `storage`, where everyone could read all jobs.")
        for key in ("backup_every", "backup_keep"):
            if getattr(self, key) and not self.backup:
                raise ValueError(f"{key}: nothing is backed up without `backup: BUCKET`. Add that, or remove this key.")
        return self

    @field_validator("jumphost")
    @classmethod
    def _needed(cls, wanted: bool | None, info: ValidationInfo) -> bool | None:
        if wanted is False and info.data.get("nodes", 1) > 1:
            raise ValueError("a cluster of several nodes always has a jumphost. Remove this key.")
        return wanted

    @field_validator("users")
    @classmethod
    def _distinct_uids(cls, users: dict[str, UserSpec]) -> dict[str, UserSpec]:
        owners = {names.uid_of(names.OPERATOR_USER): names.OPERATOR_USER}
        for name, user in users.items():
            uid = user.uid or names.uid_of(name)
            if (other := owners.setdefault(uid, name)) != name:
                raise ValueError(f"'{name}' and '{other}' would both have UID {uid}. Give '{name}' a `uid`.")
        return users

    @field_validator("users")
    @classmethod
    def _distinct_keys(cls, users: dict[str, UserSpec], info: ValidationInfo) -> dict[str, UserSpec]:
        owners: dict[bytes, str] = {}
        for name, user in () if is_as_stored(info) else users.items():
            for index, key in enumerate(user.keys):
                if (other := owners.setdefault(base64.b64decode(key.split()[1]), name)) != name:
                    raise ValueError(
                        f"{name}.keys[{index}] is also a key of '{other}', so its holder could act as both, and "
                        "would keep access when one is removed. Give each account keys of its own."
                    )
        return users

    @property
    def slurm_version(self) -> str | None:
        """If tpi chooses the nodes' system."""
        return None if self.image else _USUAL_SLURM.get(self.provider)

    @property
    def has_jumphost(self) -> bool:
        return bool(self.ssh.jumphost) if self.ssh else bool(self.jumphost) or self.nodes > 1

    @property
    def worker_count(self) -> int:
        return len(self.ssh.hosts) if self.ssh else self.nodes

    @property
    def unstoppable(self) -> str | None:
        """Why its nodes cannot be stopped, if they cannot."""
        if self.aws and self.aws.purchase == "spot-once":
            return "EC2 cannot stop one-time spot instances, as it can those of `purchase: spot`"
        return "tpi cannot switch the machines of an `ssh` cluster off and on" if self.provider == "ssh" else None

    @property
    def saves_nothing(self) -> str | None:
        if self.aws and self.aws.reservation:
            return f"Stopping its workers saves nothing: {self.aws.reservation} is charged whether it is used or not."
        return None

    def workers(self, cluster: str) -> list[str]:
        return [names.worker(cluster, index) for index in (self.ssh.workers() if self.ssh else range(self.nodes))]

    def hosts(self, cluster: str) -> dict[str, Endpoint]:
        """On `ssh`, each node's machine."""
        machines = [host for host in (self.ssh.jumphost, *self.ssh.hosts) if host] if self.ssh else []
        return dict(zip(self.node_names(cluster), machines, strict=False))

    def machines(self, cluster: str) -> dict[str, dict[str, str]]:
        """For each node, what makes it the machine it is. A change here disturbs its jobs."""
        hosts, workers = self.hosts(cluster), self.workers(cluster)
        machines = {
            node: {"type": self.instance_type if node in workers else "", "host": str(hosts.get(node, ""))}
            for node in self.node_names(cluster)
        }
        if aws := self.aws:
            for node, machine in machines.items():
                bought = [aws.purchase, aws.reservation, f"{aws.disk_gb} GB"] if node in workers else []
                machine["rented"] = ", ".join(filter(None, [aws.zone, *bought]))
        if self.kubernetes:
            size = "{:g} cores, {} MiB".format(*self.kubernetes.size(self.instance_type))
            for node in workers:
                machines[node]["size"] = size
        return machines

    @property
    def reach(self) -> str | None:
        """Where storage that is bound to a place has to be."""
        return (
            self.aws.network_id
            if self.aws
            else storage_descriptor.place_of(self.kubernetes.site)
            if self.kubernetes
            else None
        )

    @property
    def ssh_from(self) -> list[str]:
        return table.ssh_from if (table := self.aws or self.kubernetes) else []

    def require_mountable(self, storage: storage_descriptor.Storage) -> None:
        storage.require_reachable_from(self.provider, self.reach)
        mounted = storage.type == "object" and storage.id not in self.private_buckets().values()
        if mounted and self.kubernetes and not self.kubernetes.fuse_resource:
            raise TpiError(
                f"storage: '{storage.id}' is a bucket, which is mounted through /dev/fuse. A pod that is not "
                "privileged gets that from a device plugin: name its resource in `kubernetes.fuse_resource`."
            )

    @property
    def market(self) -> Market | None:
        if not self.aws:
            return None
        return Market(self.aws.region, ec2.type_of(self.instance_type), self.aws.is_spot, self.aws.zone or "")

    @property
    def is_prepaid(self) -> bool:
        return bool(self.aws and self.aws.purchase == "capacity-block")

    def node_prices(self, quote: Quote | None = None) -> dict[str, float | None]:
        """Dollars an hour for a worker and for the jumphost, while they run. A quote for other machines is not used."""
        if market := self.market:
            quote = quote if quote and quote.market == market else Quote(market)
            listed = None if self.is_prepaid else quote.worker  # Each block has a price of its own.
            jumphost = quote.jumphost or ec2.price(ec2.JUMPHOSTS["x86_64"])
        else:
            listed, jumphost = 0 if self.provider == "local" else None, 0
        return {
            "worker": listed if self.price_per_node_hour is None else self.price_per_node_hour,
            "jumphost": jumphost,
        }

    def price(self, quote: Quote | None = None) -> float | None:
        worker, jumphost = self.node_prices(quote).values()
        return None if worker is None else round(worker * self.worker_count + (jumphost or 0) * self.has_jumphost, 4)

    def spending(self) -> dict[str, Any]:
        """The descriptor's table of when the cluster stops what it runs."""
        budget = self.budget and {"dollars": self.budget, "period": self.budget_period}
        values = {
            key: getattr(self, key)
            for key in ("idle_stop", "gpu_idle_limit", "for_job", "unstoppable", "saves_nothing")
        }
        return {key: value for key, value in {**values, "budget": budget}.items() if value}

    def exposed_archives(self, others: Mapping[str, "ClusterSpec"]) -> list[str]:
        """A bucket that is mounted anywhere shows everyone's jobs to all who use that cluster."""
        refused = []
        for name, other in others.items():
            for key, bucket in other.private_buckets().items():
                if bucket in self.attachments():
                    refused.append(f"storage: '{bucket}' is the {key} of '{name}', and so cannot be mounted.")
            for key, bucket in self.private_buckets().items():
                if bucket in other.attachments():
                    refused.append(f"{key}: '{bucket}' is mounted on '{name}', where everyone could read all jobs.")
        return refused

    def private_buckets(self) -> dict[str, str]:
        """Those that only root on the login node reaches, by their key. One bucket may be both."""
        return {key: bucket for key, bucket in (("archive", self.archive), ("backup", self.backup)) if bucket}

    def backup_schedule(self) -> dict[str, Any]:
        """The descriptor's table: the seconds between backups, and for how many days one is kept."""
        every = None if self.backup_every == "never" else durations.seconds(self.backup_every or "1d")
        return {"every": every, "keep": self.backup_keep or 30} if self.backup else {}

    def needs(self) -> list[str]:
        """The storage that must be up first."""
        return [*self.attachments(), *dict.fromkeys(self.private_buckets().values())]

    def attachments(self) -> dict[str, bool]:
        """For each storage id, whether it is read-only."""
        return dict(map(attachment, self.storage))

    def node_names(self, cluster: str) -> list[str]:
        """The login node first."""
        return [names.jumphost(cluster)] * self.has_jumphost + self.workers(cluster)

    def scheduling(self) -> dict[str, Any]:
        """The descriptor's table: the seconds that a preempted job gets, and the limits of each user who has any."""

        def given(limits: Limits) -> dict[str, int]:
            return {key: value for key, value in limits if value is not None}

        own = {names.OPERATOR_USER: Limits()} | {name: user.limits for name, user in self.users.items()}
        limits = {name: merged for name in own if (merged := given(self.limits) | given(own[name]))}
        return {"preemption": self.preemption, "limits": limits}

    def accounts(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"uid": user.uid or names.uid_of(name), "keys": user.keys, "sudo": user.sudo}
            for name, user in self.users.items()
        }
