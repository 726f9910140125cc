"""The `tpi:cluster` table of a stack file: the keys that all providers share, and each provider's own table."""

import re
from typing import Self

from pydantic import ValidationInfo, field_validator, model_validator

from tpi.formats.descriptor import Spending
from tpi.formats.storage_descriptor import Storage
from tpi.spec import names, slurm_keys
from tpi.spec.cluster_keys import ClusterKeys
from tpi.spec.providers.aws import AwsCluster, AwsClusterDefaults
from tpi.spec.providers.base import ClusterTable
from tpi.spec.providers.kubernetes import KubernetesCluster, KubernetesClusterDefaults
from tpi.spec.providers.local import LocalCluster
from tpi.spec.providers.ssh import SshCluster
from tpi.spec.reading import is_as_stored

TABLES: dict[str, type[ClusterTable]] = {
    table.PROVIDER: table for table in (LocalCluster, SshCluster, AwsCluster, KubernetesCluster)
}


class ClusterSpec(ClusterKeys):
    """A Slurm cluster. docs/stacks.md describes each key."""

    ssh: SshCluster | None = None
    aws: AwsCluster | None = None
    kubernetes: KubernetesCluster | None = None

    @field_validator("instance_type")
    @classmethod
    def _offered(cls, name: str, info: ValidationInfo) -> str:
        return TABLES.get(info.data.get("provider", ""), ClusterTable).check_instance_type(name)

    @model_validator(mode="after")
    def _suits_the_provider(self) -> Self:
        for provider in TABLES:
            if getattr(self, provider, None) and self.provider != provider:
                raise ValueError(f"`{provider}` needs `provider: {provider}`.")
        example = TABLES[self.provider].EXAMPLE
        if example and not getattr(self, self.provider):
            raise ValueError(f"`provider: {self.provider}` needs {example}.")
        if not self.admins and not self.traits.on_this_machine:
            raise ValueError(f"admins: `{self.provider}` needs the public keys of those who may update the cluster.")
        self.table.check(self)
        return self

    @model_validator(mode="after")
    def _suits_its_slurm(self, info: ValidationInfo) -> Self:
        if self.slurm_version and not is_as_stored(info):
            for key in self.slurm:
                if (version := slurm_keys.only_in(key)) not in (None, self.slurm_version):
                    raise ValueError(f"slurm.{key}: only {version} has this, and the nodes get {self.slurm_version}.")
        return self

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        for key in ("idle_stop", "budget", "for_job"):
            if getattr(self, key) and self.table.unstoppable:
                raise ValueError(f"{key}: {self.table.unstoppable}. Remove this key.")
        if self.gpu_idle_limit and "xMI" in self.instance_type:
            raise ValueError("gpu_idle_limit: tpi can tell only whether NVIDIA's GPUs are idle. Remove this key.")
        if "budget" in self.model_fields_set and not self.budget:
            raise ValueError("budget: has no value, and so would limit nothing. Give it one, or remove it.")
        if self.budget and not self.traits.billed and not self.price_per_node_hour:
            raise ValueError("budget: this cluster has no price to count against it. Set `price_per_node_hour`.")
        if self.for_job and (self.deletion_protection or not self.archive):
            raise ValueError("for_job: such a cluster goes with its job, so it has an `archive` and no protection.")
        taken = [key for key in self.slurm if re.match("suspend|resume|prologslurmctld", key, re.I)]
        if self.idle_stop and taken:
            raise ValueError(f"slurm.{taken[0]}: `idle_stop` works through this setting. Remove one of the two.")
        return self

    @property
    def table(self) -> ClusterTable:
        """The provider's own keys."""
        return getattr(self, self.provider, None) or TABLES[self.provider].model_construct()

    @property
    def network_stack(self) -> str | None:
        """The id of the network that has to be up first."""
        return self.table.network_stack

    @property
    def slurm_version(self) -> str | None:
        """Known if tpi chooses the nodes' system."""
        return None if self.image else self.table.SLURM

    @property
    def has_jumphost(self) -> bool:
        return self.table.has_jumphost(self)

    @property
    def worker_count(self) -> int:
        return len(self.table.worker_numbers(self))

    def workers(self, cluster: str) -> list[str]:
        return [names.worker(cluster, number) for number in self.table.worker_numbers(self)]

    def node_names(self, cluster: str) -> list[str]:
        """The login node first."""
        if self.has_jumphost:
            return [names.jumphost(cluster), *self.workers(cluster)]
        return self.workers(cluster)

    def require_mountable(self, storage: Storage) -> None:
        """Raise unless the nodes can reach this storage, and mount it if they are to."""
        storage.require_reachable_from(self.provider, self.table.place)
        if storage.id not in self.private_buckets().values():
            self.table.require_mountable(storage)

    def spending(self) -> Spending:
        spending = Spending()
        if self.idle_stop:
            spending["idle_stop"] = self.idle_stop
        if self.gpu_idle_limit:
            spending["gpu_idle_limit"] = self.gpu_idle_limit
        if self.for_job:
            spending["for_job"] = self.for_job
        if self.table.unstoppable:
            spending["unstoppable"] = self.table.unstoppable
        if self.table.saves_nothing:
            spending["saves_nothing"] = self.table.saves_nothing
        if self.budget:
            spending["budget"] = {"dollars": self.budget, "period": self.budget_period}
        return spending


class ClusterDefaults(ClusterSpec):
    """The `defaults` of tpi.yaml. Whether they make a whole cluster is known only once a command has added the rest."""

    aws: AwsClusterDefaults | None = None
    kubernetes: KubernetesClusterDefaults | None = None

    @model_validator(mode="after")
    def _suits_the_provider(self) -> Self:
        return self

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        return self
