"""`tpi storage …`."""

import shlex
from typing import Annotated, Any

import typer

from tpi import text
from tpi.cli import drafts, options, terminal
from tpi.cli.options import Json, StorageId, Wait
from tpi.errors import BadInput
from tpi.jobs import descriptions
from tpi.workspace.folder import Workspace

app = typer.Typer(help="Shared volumes and buckets, which outlive clusters.", no_args_is_help=True)

Size = Annotated[str | None, typer.Option("--size", "-s", metavar="GB", help="Such as 500, or 2TB.")]


def _size(storage: dict[str, Any]) -> str | None:
    return storage["size_gb"] and f"{storage['size_gb']:,} GB"


def _show(storage: dict[str, Any], json: bool) -> None:
    if json:
        terminal.show_json(storage)
        return
    terminal.show_fields(
        {
            "Storage": terminal.titled(storage),
            "Status": storage["status"],
            "Because": storage["reason"] and storage["reason"].split("\n"),
            "Type": storage["type"] and storage["type"] + " (read-only)" * storage["read_only"],
            "Provider": storage["provider"],
            "Size": _size(storage),
            "Location": storage["location"] and storage["location"] + " (never deleted by tpi)" * storage["existing"],
            "Mount": storage["mount"],
            "Protected": "yes" if storage["deletion_protection"] else "no",
            "Clusters": ", ".join(storage["clusters"]),
            "File": storage["stack_file"],
        }
    )


@app.command()
def create(
    size: Annotated[str | None, typer.Argument(metavar="[GB]", help="A shared volume's size.")] = None,
    storage_type: Annotated[
        str | None, typer.Option("--type", "-t", metavar="shared|object", help="A volume or a bucket.")
    ] = None,
    size_option: Size = None,
    name: Annotated[str | None, typer.Option("--name", metavar="ID", help="By default, one is made up.")] = None,
    provider: Annotated[str | None, typer.Option(help="local, ssh, aws or kubernetes. [default: local]")] = None,
    filesystem: Annotated[str | None, typer.Option(metavar="efs|openzfs", help="On AWS. [default: efs]")] = None,
    zone: Annotated[str | None, typer.Option(help="The zone of an OpenZFS volume.")] = None,
    replicate_to: Annotated[list[str] | None, typer.Option(metavar="REGION", help="Copy an AWS bucket there.")] = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    storage_class: options.StorageClass = None,
    claim: Annotated[str | None, typer.Option(help="On Kubernetes: use this claim, and never delete it.")] = None,
    host: Annotated[
        str | None, typer.Option(metavar="[USER@]HOST[:PORT]", help="Serve a volume from this machine.")
    ] = None,
    clients: Annotated[list[str] | None, typer.Option("--clients", metavar="NETWORK", help="Who may mount it.")] = None,
    nfs: Annotated[str | None, typer.Option(metavar="SERVER:/PATH", help="Use an existing NFS export.")] = None,
    bucket: Annotated[str | None, typer.Option(help="A bucket on AWS, or at --endpoint.")] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Another S3 server.")] = None,
    region: Annotated[str | None, typer.Option(help="An AWS region, or the bucket's.")] = None,
    profile: Annotated[str | None, typer.Option(help="The AWS profile with the bucket's keys.")] = None,
    existing: Annotated[bool, typer.Option("--existing", help="The bucket exists, and tpi never deletes it.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="For every cluster.")] = False,
    protect: options.Protect = False,
    no_apply: options.NoApply = False,
    dry_run: options.DryRun = False,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Write a storage stack's file, and bring it up."""
    from tpi.lifecycle import storage_stacks, updates
    from tpi.spec.providers.ssh import split_host
    from tpi.workspace import defaults

    if size and size_option:
        raise BadInput(f"The size is given twice: {size} and {size_option}. The id goes after --name.")
    aws = options.given(filesystem=filesystem, zone=zone, replicate_to=replicate_to or None)
    if on_aws := bool(aws) or (provider or "").lower() == "aws":
        aws = options.given(region=region or defaults.read(Workspace.current()).get("aws", {}).get("region")) | aws
    s3 = options.given(
        bucket=bucket, endpoint=endpoint, region=None if on_aws else region, profile=profile, existing=existing or None
    )
    server, _, path = (nfs or "").rpartition(":")
    kubernetes = options.given(context=context, namespace=namespace, storage_class=storage_class, claim=claim)
    values = options.given(
        provider=provider or ("ssh" if host or nfs else "aws" if on_aws else "kubernetes" if kubernetes else None),
        kubernetes=kubernetes or None,
        aws=aws or None,
        type=storage_type or ("object" if s3 or replicate_to else None),
        size_gb=size or size_option,
        deletion_protection=protect or None,
        read_only=read_only or None,
        ssh=split_host(host or "") | options.given(clients=clients or None) or None,
        nfs={"server": server.strip("[]"), "path": path} if nfs else None,
        s3=s3 or None,
    )
    if no_apply or dry_run:
        name = name or updates.made_up_id("s")
        planned = {name: storage_stacks.plan(Workspace.current(), name, values)}
        drafts.show(Workspace.current(), planned, new=True, write=not dry_run, json=json)
        return
    _show(storage_stacks.create(Workspace.current(), name, values, terminal.say, confirm=terminal.confirm), json)


@app.command("list")
def list_storage(
    org: Annotated[bool, typer.Option("--org", hidden=True)] = False,  # All storage is the team's.
    destroyed: options.Destroyed = False,
    json: Json = False,
) -> None:
    """List the workspace's storage."""
    from tpi.storage import status

    workspace = Workspace.current()
    found = [each for each in status.list_storage(workspace) if destroyed or each["status"] != status.DESTROYED]
    if json:
        terminal.show_json(found)
    elif found:
        rows = (
            (s["id"], s["status"], s["type"], s["provider"], _size(s), ",".join(s["clusters"]), s["name"])
            for s in found
        )
        terminal.show_table(("ID", "STATUS", "TYPE", "PROVIDER", "SIZE", "CLUSTERS", "NAME"), rows)
        terminal.warn_of(found)
    else:
        terminal.say(f"There is no storage in {workspace.root}. Make some: `tpi storage create 100 --name data`.")


@app.command()
def info(storage: StorageId, json: Json = False) -> None:
    """Show storage, and the clusters that have it attached."""
    from tpi.storage import status

    _show(status.info(Workspace.current(), storage), json)


@app.command()
def edit(
    storage: StorageId,
    name: options.DisplayName = None,
    size: Size = None,
    protection: options.Protection = None,
    no_apply: options.NoApply = False,
    dry_run: options.DryRun = False,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Rename, grow or protect storage."""
    from tpi.lifecycle import storage_stacks

    values = options.given(name=name, size_gb=size, deletion_protection=options.protection(protection))
    if no_apply or dry_run:
        planned = {storage: storage_stacks.edited(Workspace.current(), storage, values)}
        drafts.show(Workspace.current(), planned, new=False, write=not dry_run, json=json)
        return
    _show(storage_stacks.edit(Workspace.current(), storage, values, terminal.say), json)


@app.command("rm", hidden=True)
@app.command()
def destroy(storage: StorageId, wait: Wait = False, json: Json = False) -> None:
    """Delete storage and every file in it. Asks first."""
    from tpi.lifecycle import storage_stacks

    gone = storage_stacks.destroy(Workspace.current(), storage, terminal.confirm, terminal.say)
    if json:
        terminal.show_json(gone)


@app.command()
def credentials(
    storage: StorageId,
    form: Annotated[str | None, typer.Option("--format", metavar="env|aws|rclone", help="Only this form.")] = None,
    json: Json = False,
) -> None:
    """Print a bucket's settings for boto3 and rclone, secret key included."""
    from tpi.lifecycle import storage_stacks
    from tpi.node.storage import s3_settings

    if form not in (None, "env", "aws", "rclone"):
        raise BadInput(f"--format {form}: expected env, aws or rclone.")
    bucket = storage_stacks.credentials(Workspace.current(), storage)
    names = {"endpoint": "ENDPOINT_URL_S3", "region": "DEFAULT_REGION", "access_key_id": "", "secret_access_key": ""}
    variables = (
        f"export AWS_{name or key.upper()}={shlex.quote(bucket[key])}\n" for key, name in names.items() if bucket[key]
    )
    forms = {
        "env": f"# For boto3 and the AWS CLI. The bucket is {bucket['bucket']}.\n{''.join(variables)}\n",
        "aws": f"# Or as a profile in ~/.aws/config.\n{s3_settings.aws_profile(bucket, storage)}",
        "rclone": f"# For rclone.conf: rclone ls {storage}:{bucket['bucket']}\n{s3_settings.rclone_remote(bucket)}",
    }
    if json:
        terminal.show_json(bucket)
    else:
        terminal.show((forms[form] if form else "".join(forms.values())).rstrip())


@app.command()
def rekey(storage: StorageId, json: Json = False) -> None:
    """Give a bucket's clusters new keys, while their jobs go on."""
    from tpi.lifecycle.rekey import rekey

    shown = rekey(Workspace.current(), storage, terminal.say)
    if json:
        terminal.show_json(shown)


@app.command()
def cp(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A local path, or ID:PATH.")],
    destination: Annotated[str, typer.Argument(metavar="TO", help="A folder's contents go into it.")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", hidden=True)] = False,
    json: Json = False,
) -> None:
    """Copy files to or from storage. Run it again to resume."""
    from tpi.storage import copying

    copied = copying.copy(Workspace.current(), source, destination, force=force, reporter=terminal.TerminalReporter())
    if json:
        terminal.show_json(copied)
    else:
        had = f" It had {text.count(copied['unchanged'], 'file')} already." if copied["unchanged"] else ""
        terminal.say(f"Copied {descriptions.amount(copied)} to {destination}.{had}")


@app.command()
def ls(
    place: Annotated[str | None, typer.Argument(metavar="[ID[:PATH]]", autocompletion=options.storage_ids)] = None,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="Also what is in folders.")] = False,
    org: Annotated[bool, typer.Option("--org", hidden=True)] = False,
    json: Json = False,
) -> None:
    """List the files in storage. With no argument, the same as `list`."""
    if place is None:
        list_storage(json=json)
        return
    from tpi.storage import copying

    files = copying.list_files(Workspace.current(), place, recursive=recursive)
    if json:
        terminal.show_json(files)
    elif files:
        rows = (
            (
                f["path"] + "/" * (f["kind"] == "folder"),
                text.size(f["size"]) if f["kind"] == "file" else None,
                descriptions.local_time(f["modified"]),
            )
            for f in files
        )
        terminal.show_table(("PATH", "SIZE", "MODIFIED"), rows)
