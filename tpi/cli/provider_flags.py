"""The flags that belong to one provider, and the keys of a stack file that they become.

This is the only shared module of the CLI that names providers. A provider needs no flags: its table can always be
written in the stack file.
"""

from typing import TYPE_CHECKING, Annotated

import typer

from tpi.cli.options import given
from tpi.formats import providers

if TYPE_CHECKING:
    from tpi.spec.reading import Values

_ALL = f"{', '.join(providers.NAMES[:-1])} or {providers.NAMES[-1]}"

Provider = Annotated[str | None, typer.Option(help=f"{_ALL}. [default: {providers.DEFAULT}]")]
Region = Annotated[str | None, typer.Option("--region", help="An AWS region, such as us-east-1.")]
Context = Annotated[str | None, typer.Option(help="On Kubernetes. [default: the current one]")]
Namespace = Annotated[str | None, typer.Option(help="On Kubernetes. [default: the context's]")]
StorageClass = Annotated[str | None, typer.Option(help="On Kubernetes: one that offers ReadWriteMany.")]

# tpi cluster
Image = Annotated[
    str | None, typer.Option(help="An image such as debian:13; on AWS, an AMI; on Kubernetes, from `tpi image build`.")
]
ClusterZone = Annotated[str | None, typer.Option(help="On AWS. By default, one that offers the type.")]
SshFrom = Annotated[list[str] | None, typer.Option(metavar="CIDR", help="On AWS: who may reach SSH.")]
Purchase = Annotated[str | None, typer.Option(help="on-demand, spot, spot-once, reservation or capacity-block.")]
Reservation = Annotated[str | None, typer.Option(metavar="cr-ID", help="The reservation or Capacity Block.")]
WorkerHosts = Annotated[
    list[str] | None, typer.Option(metavar="[USER@]HOST[:PORT]", help="A machine of yours, for each worker.")
]
ReplacementHost = Annotated[str | None, typer.Option(help="On `ssh`: the machine that takes its place.")]

# tpi storage create
Filesystem = Annotated[str | None, typer.Option(metavar="efs|openzfs", help="On AWS. [default: efs]")]
VolumeZone = Annotated[str | None, typer.Option(help="The zone of an OpenZFS volume.")]
ReplicateTo = Annotated[list[str] | None, typer.Option(metavar="REGION", help="Copy an AWS bucket there.")]
Claim = Annotated[str | None, typer.Option(help="On Kubernetes: use this claim, and never delete it.")]
ServerHost = Annotated[str | None, typer.Option(metavar="[USER@]HOST[:PORT]", help="Serve a volume from this machine.")]
Clients = Annotated[list[str] | None, typer.Option("--clients", metavar="NETWORK", help="Who may mount it.")]
Nfs = Annotated[str | None, typer.Option(metavar="SERVER:/PATH", help="Use an existing NFS export.")]
Bucket = Annotated[str | None, typer.Option(help="A bucket on AWS, or at --endpoint.")]
Endpoint = Annotated[str | None, typer.Option(metavar="URL", help="Another S3 server.")]
StorageRegion = Annotated[str | None, typer.Option(help="An AWS region, or the bucket's.")]
Profile = Annotated[str | None, typer.Option(help="The AWS profile with the bucket's keys.")]
Existing = Annotated[bool, typer.Option("--existing", help="The bucket exists, and tpi never deletes it.")]

# tpi setup
SetUpLocal = Annotated[bool, typer.Option(help="Also set up a container engine, the node image and an S3 server.")]
SetUpKubernetes = Annotated[bool, typer.Option("--kubernetes", help="Also set up Pulumi's plugin for Kubernetes.")]

# tpi catalog
CatalogProvider = Annotated[str | None, typer.Option(help="Only local or aws.")]
WITHOUT_A_CATALOG = "On `ssh`, any <count>x<model> is valid."


def providers_to_set_up(*, local: bool, kubernetes: bool) -> list[str]:
    return [name for name, wanted in {"local": local, "kubernetes": kubernetes}.items() if wanted]


def _implied_provider(**has_flags: object) -> str | None:
    """Without --provider, it is the first of which a flag was given."""
    return next((name for name, has in has_flags.items() if has), None)


def cluster_keys(
    shared: "Values",
    provider: str | None,
    *,
    region: str | None,
    zone: str | None,
    ssh_from: list[str] | None,
    purchase: str | None,
    reservation: str | None,
    context: str | None,
    namespace: str | None,
    storage_class: str | None,
    hosts: list[str] | None,
) -> "Values":
    """A new cluster's keys: the `shared` ones, its `provider`, and the providers' tables."""
    if not purchase:
        purchase = "reservation" if reservation else None
    aws = given(region=region, zone=zone, ssh_from=ssh_from or None, purchase=purchase, reservation=reservation)
    kubernetes = given(context=context, namespace=namespace, storage_class=storage_class)
    return given(
        provider=provider or _implied_provider(ssh=hosts, aws=aws, kubernetes=kubernetes),
        kubernetes=kubernetes or None,
        aws=aws or None,
        **shared,
        ssh={"hosts": hosts} if hosts else None,
    )


def storage_keys(
    shared: "Values",
    provider: str | None,
    *,
    filesystem: str | None,
    zone: str | None,
    replicate_to: list[str] | None,
    context: str | None,
    namespace: str | None,
    storage_class: str | None,
    claim: str | None,
    host: str | None,
    clients: list[str] | None,
    nfs: str | None,
    bucket: str | None,
    endpoint: str | None,
    region: str | None,
    profile: str | None,
    existing: bool,
) -> "Values":
    """New storage's keys: the `shared` ones, its `provider`, and the providers' tables. A flag may imply its `type`."""
    from tpi.spec.addresses import split_host
    from tpi.workspace import defaults
    from tpi.workspace.folder import Workspace

    aws = given(filesystem=filesystem, zone=zone, replicate_to=replicate_to or None)
    on_aws = bool(aws) or (provider or "").lower() == "aws"
    s3_region = region
    if on_aws:
        aws = given(region=region or defaults.read(Workspace.current()).get("aws", {}).get("region")) | aws
        s3_region = None
    s3 = given(bucket=bucket, endpoint=endpoint, region=s3_region, profile=profile, existing=existing or None)
    kubernetes = given(context=context, namespace=namespace, storage_class=storage_class, claim=claim)
    ssh = split_host(host or "") | given(clients=clients or None)
    server, _, path = (nfs or "").rpartition(":")
    if s3 or replicate_to:
        shared = {"type": "object"} | shared
    return given(
        provider=provider or _implied_provider(ssh=host or nfs, aws=on_aws, kubernetes=kubernetes),
        kubernetes=kubernetes or None,
        aws=aws or None,
        **shared,
        ssh=ssh or None,
        nfs={"server": server.strip("[]"), "path": path} if nfs else None,
        s3=s3 or None,
    )
