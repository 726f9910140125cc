"""`tpi storage …`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from tpi import text
from tpi.cli import after_command, drafts, options, provider_flags, terminal
from tpi.cli.options import Json, StorageId, Wait
from tpi.errors import BadInput
from tpi.jobs import descriptions
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.lifecycle.storage_stacks import BucketCredentials
    from tpi.storage.copying import FileInfo
    from tpi.storage.status import StorageInfo

app = typer.Typer(help="Shared volumes and buckets, which outlive clusters.", no_args_is_help=True)

Size = Annotated[str | None, typer.Option("--size", "-s", metavar="GB", help="Such as 500, or 2TB.")]


def _size(storage: "StorageInfo") -> str | None:
    return f"{storage['size_gb']:,} GB" if storage["size_gb"] else None


def _show(storage: "StorageInfo", json: bool) -> None:
    if json:
        terminal.show_json(storage)
        return
    kind, location = storage["type"], storage["location"]
    if kind and storage["read_only"]:
        kind += " (read-only)"
    if location and storage["existing"]:
        location += " (never deleted by tpi)"
    terminal.show_fields(
        {
            "Storage": terminal.id_and_name(storage["id"], storage["name"]),
            "Status": storage["status"],
            "Because": storage["reason"] and storage["reason"].split("\n"),
            "Type": kind,
            "Provider": storage["provider"],
            "Size": _size(storage),
            "Location": location,
            "Mount": storage["mount"],
            "Protected": "yes" if storage["deletion_protection"] else "no",
            "Clusters": ", ".join(storage["clusters"]),
            "File": storage["stack_file"],
        }
    )


@app.command()
@after_command.changes_stacks
def create(
    size: Annotated[str | None, typer.Argument(metavar="[GB]", help="A shared volume's size.")] = None,
    storage_type: Annotated[
        str | None, typer.Option("--type", "-t", metavar="shared|object", help="A volume or a bucket.")
    ] = None,
    size_option: Size = None,
    name: Annotated[str | None, typer.Option("--name", metavar="ID", help="By default, one is made up.")] = None,
    provider: provider_flags.Provider = None,
    filesystem: provider_flags.Filesystem = None,
    zone: provider_flags.VolumeZone = None,
    replicate_to: provider_flags.ReplicateTo = None,
    context: provider_flags.Context = None,
    namespace: provider_flags.Namespace = None,
    storage_class: provider_flags.StorageClass = None,
    claim: provider_flags.Claim = None,
    host: provider_flags.ServerHost = None,
    clients: provider_flags.Clients = None,
    nfs: provider_flags.Nfs = None,
    bucket: provider_flags.Bucket = None,
    endpoint: provider_flags.Endpoint = None,
    region: provider_flags.StorageRegion = None,
    profile: provider_flags.Profile = None,
    existing: provider_flags.Existing = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="For every cluster.")] = False,
    protect: options.Protect = False,
    no_apply: options.NoApply = False,
    dry_run: options.DryRun = False,
    wait: Wait = False,
    json: Json = False,
) -> None:
    """Write a storage stack's file, and bring it up."""
    from tpi.lifecycle import storage_stacks, updates

    if size and size_option:
        raise BadInput(f"The size is given twice: {size} and {size_option}. The id goes after --name.")
    shared = options.given(
        type=storage_type or None,
        size_gb=size or size_option,
        deletion_protection=protect or None,
        read_only=read_only or None,
    )
    values = provider_flags.storage_keys(
        shared,
        provider,
        filesystem=filesystem,
        zone=zone,
        replicate_to=replicate_to,
        context=context,
        namespace=namespace,
        storage_class=storage_class,
        claim=claim,
        host=host,
        clients=clients,
        nfs=nfs,
        bucket=bucket,
        endpoint=endpoint,
        region=region,
        profile=profile,
        existing=existing,
    )
    if no_apply or dry_run:
        name = name or updates.random_id("s")
        planned = {name: storage_stacks.plan(Workspace.current(), name, values)}
        drafts.show(Workspace.current(), planned, new=True, write=not dry_run, json=json)
        return
    _show(storage_stacks.create(Workspace.current(), name, values, terminal.say, confirm=terminal.confirm), json)


@app.command("list")
@after_command.only_reminds
def list_storage(
    org: Annotated[bool, typer.Option("--org", hidden=True)] = False,  # All storage is the team's.
    destroyed: options.IncludeDestroyed = False,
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
@after_command.only_reminds
def info(storage: StorageId, json: Json = False) -> None:
    """Show storage, and the clusters that have it attached."""
    from tpi.storage import status

    _show(status.info(Workspace.current(), storage), json)


@app.command()
@after_command.changes_stacks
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

    values = options.given(name=name, size_gb=size, deletion_protection=options.parse_protection(protection))
    if no_apply or dry_run:
        planned = {storage: storage_stacks.edited(Workspace.current(), storage, values)}
        drafts.show(Workspace.current(), planned, new=False, write=not dry_run, json=json)
        return
    _show(storage_stacks.edit(Workspace.current(), storage, values, terminal.say), json)


@app.command("rm", hidden=True)
@app.command()
@after_command.changes_stacks
def destroy(storage: StorageId, wait: Wait = False, json: Json = False) -> None:
    """Delete storage and every file in it. Asks first."""
    from tpi.lifecycle import storage_stacks

    gone = storage_stacks.destroy(Workspace.current(), storage, terminal.confirm, terminal.say)
    if json:
        terminal.show_json(gone)


def _exports(bucket: "BucketCredentials") -> str:
    variables = {
        "AWS_ENDPOINT_URL_S3": bucket["endpoint"],
        "AWS_DEFAULT_REGION": bucket["region"],
        "AWS_ACCESS_KEY_ID": bucket["access_key_id"],
        "AWS_SECRET_ACCESS_KEY": bucket["secret_access_key"],
    }
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items() if value)


@app.command()
@after_command.only_reminds
def credentials(
    storage: StorageId,
    form: Annotated[str | None, typer.Option("--format", metavar="env|aws|rclone", help="Only this form.")] = None,
    json: Json = False,
) -> None:
    """Print a bucket's settings for boto3 and rclone, secret key included."""
    from tpi.formats import parsing
    from tpi.formats.buckets import BucketSettings
    from tpi.lifecycle import storage_stacks
    from tpi.node.storage import s3_settings

    if form not in (None, "env", "aws", "rclone"):
        raise BadInput(f"--format {form}: expected env, aws or rclone.")
    bucket = storage_stacks.credentials(Workspace.current(), storage)
    # BucketSettings leaves out what these have as None.
    settings = parsing.checked(BucketSettings, options.given(**bucket))
    forms = {
        "env": f"# For boto3 and the AWS CLI. The bucket is {bucket['bucket']}.\n{_exports(bucket)}\n",
        "aws": f"# Or as a profile in ~/.aws/config.\n{s3_settings.aws_profile(settings, storage)}",
        "rclone": f"# For rclone.conf: rclone ls {storage}:{bucket['bucket']}\n{s3_settings.rclone_remote(settings)}",
    }
    if json:
        terminal.show_json(bucket)
    else:
        terminal.show((forms[form] if form else "".join(forms.values())).rstrip())


@app.command()
@after_command.changes_stacks
def rekey(storage: StorageId, json: Json = False) -> None:
    """Give a bucket's clusters new keys, while their jobs go on."""
    from tpi.lifecycle.rekey import rekey

    result = rekey(Workspace.current(), storage, terminal.say)
    if json:
        terminal.show_json(result)


@app.command()
@after_command.only_reminds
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
@after_command.only_reminds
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
        terminal.show_table(("PATH", "SIZE", "MODIFIED"), map(_file_row, files))


def _file_row(file: "FileInfo") -> tuple[str, str | None, str | None]:
    path = f"{file['path']}/" if file["kind"] == "folder" else file["path"]
    size = text.size(file["size"]) if file["kind"] == "file" else None
    return path, size, descriptions.local_time(file["modified"])
