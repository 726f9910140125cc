"""`tpi cluster backup | backups | restore`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpi import text
from tpi.cli import after_command, terminal
from tpi.cli.options import ClusterId, Json, OptionalClusterId, storage_ids
from tpi.errors import BadInput, TpiError
from tpi.formats.backup import OVERWRITE, REFUSE, SKIP
from tpi.jobs.descriptions import local_time
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:
    from tpi.lifecycle.backups import BackupInfo, RestoreResult

app = typer.Typer()


@app.command()
@after_command.changes_stacks
def backup(
    cluster: ClusterId,
    verify_all: Annotated[
        bool, typer.Option("--verify-all", help="Read back all of its backups, and not only what is new.")
    ] = False,
    json: Json = False,
) -> None:
    """Back up a cluster's homes and jobs now, to its `backup` bucket."""
    from tpi.lifecycle import backups as library

    made = library.back_up(Workspace.current(), cluster, terminal.say, verify_all=verify_all)
    if json:
        terminal.show_json(made)
    else:
        terminal.show(f"Backup {library.describe(made)} is in '{made['bucket']}'. New: {text.size(made['added'])}.")
    if made["troubles"]:
        raise TpiError("\n".join(f"It is incomplete for {user}: {why}." for user, why in made["troubles"].items()))


@app.command()
@after_command.only_reminds
def backups(
    cluster: OptionalClusterId = None,
    bucket: Annotated[
        str | None, typer.Option(metavar="ID", autocompletion=storage_ids, help="Look only in this one.")
    ] = None,
    json: Json = False,
) -> None:
    """List the backups in the workspace's buckets, of clusters that are gone too."""
    from tpi.lifecycle import backups as library

    errors: list[str] = []
    found = library.list_backups(Workspace.current(), cluster, bucket, errors)
    for error in errors:
        terminal.warn(error)
    if json:
        terminal.show_json(found)
    elif found:
        header = ("ID", "CLUSTER", "UUID", "TIME", "SIZE", "JOBS", "USERS", "BUCKET", "INCOMPLETE FOR")
        terminal.show_table(header, map(_row, found))
    else:
        terminal.say(f"No bucket has a backup of '{cluster}'." if cluster else "No bucket has a backup.")


def _row(found: "BackupInfo") -> tuple[object, ...]:
    which = (found["id"], found["cluster"], found["uuid"][:8], local_time(found["time"]))
    content = (text.size(found["size"]), found["jobs"], len(found["users"]))
    return *which, *content, found["bucket"], text.some(found["troubles"], 3)


@app.command()
@after_command.changes_stacks
def restore(
    cluster: ClusterId,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="ID", help="A cluster's id or UUID, or a backup's id. [default: CLUSTER]"),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="DATE|TIME", help="The last backup by then, such as 2026-12-01, or 3d.")
    ] = None,
    user: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this person.")] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave this person out.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the files that differ.")] = False,
    skip_existing: Annotated[bool, typer.Option("--skip-existing", help="Keep the files that differ.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    json: Json = False,
) -> None:
    """Add the homes and jobs of a backup to a cluster. Asks first."""
    from tpi.lifecycle import backups as library

    if overwrite and skip_existing:
        raise BadInput("--overwrite and --skip-existing do not go together.")
    on_conflict = REFUSE
    if overwrite:
        on_conflict = OVERWRITE
    elif skip_existing:
        on_conflict = SKIP
    done = library.restore(
        Workspace.current(),
        cluster,
        terminal.confirm,
        terminal.say,
        source=source,
        before=None if at is None else library.parse_time(at),
        only=user or (),
        without=without or (),
        on_conflict=on_conflict,
        dry_run=dry_run,
    )
    if json:
        terminal.show_json(done)
    else:
        _show_restore(done, "REPLACED" if overwrite else "KEPT")
    _report_what_is_lacking(done)


def _report_what_is_lacking(done: "RestoreResult") -> None:
    failures = []
    for name, user in done["users"].items():
        if left_out := done["backup"]["users"][name]["left_out"]:
            terminal.say(f"No backup has the credentials in the home of {name}: {text.some(left_out, 10)}.")
        if user["damaged"]:
            terminal.warn(f"The backup has a damaged record of {text.some(user['damaged'])}.")
        if user["error"]:
            failures.append(f"Restoring {name} failed: {user['error'].rstrip('.')}.")
        if in_the_way := text.some(user["in_the_way"], 10):
            failures.append(f"Not restored, since it changed meanwhile or {name} cannot look at it: {in_the_way}.")
    if failures:
        raise TpiError("\n".join([*failures, "Run the same again to fetch what is lacking."]))


def _show_restore(done: "RestoreResult", differing_title: str) -> None:
    from tpi.lifecycle.backups import describe

    verb = "Would restore" if done["dry_run"] else "Restored"
    terminal.show(f"{verb} {describe(done['backup'])} to '{done['cluster']}'.")
    rows = (
        (name, "failed" if user["error"] else text.size(user["size"]), user["jobs"], text.some(user["differing"], 3))
        for name, user in done["users"].items()
    )
    terminal.show_table(("USER", "FETCHED", "JOBS", differing_title), rows)
