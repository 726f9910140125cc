"""`tpi job rerun`, `diff`, `packages`, `edit`, `gc` and `template …`."""

import json as json_text
from pathlib import Path
from typing import Annotated

import typer

from tpi import text
from tpi.cli import after_command, job_view, options, terminal
from tpi.cli.job_flags import Fresh, Listen, with_overrides
from tpi.cli.job_follow import announce, job_of
from tpi.cli.options import JobId, Json, cluster_ids, given, job_ids, template_names
from tpi.errors import TpiError

app = typer.Typer()
templates = typer.Typer(help="Job files to start from.", no_args_is_help=True)
app.add_typer(templates, name="template")

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@app.command()
@with_overrides
@after_command.changes_jobs
def rerun(
    job_id: JobId,
    resume: Annotated[bool, typer.Option("--resume", help="Continue in a copy of all that it wrote.")] = False,
    fresh: Fresh = False,
    listen: Listen = False,
    json: Json = False,
    credentials_from: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Has its .env and the like. By default, the folder pushed from.")
    ] = None,
    **overrides: object,
) -> None:
    """Queue a job or a sweep anew, from the files that it was pushed with. Flags override its settings."""
    job = job_of(job_id).rerun(keys=overrides, resume=resume, fresh=fresh, credentials_from=credentials_from)
    announce(job.queued, listen, json)


def _setting(value: object) -> str:
    return "(not set)" if value is None else json_text.dumps(value, ensure_ascii=False)


@app.command()
@after_command.only_reminds
def diff(
    first: Annotated[str, typer.Argument(metavar="A", autocompletion=job_ids)],
    second: Annotated[str, typer.Argument(metavar="B", autocompletion=job_ids)],
    json: Json = False,
) -> None:
    """Show what changed from job A to job B, in their settings, their packages and their files."""
    from tpi.jobs import diff as library

    found = library.diff(first, second)
    if json:
        terminal.show_json(found)
        return
    for change in found["git"]:
        terminal.show(f"git {change['key']}: {_setting(change['from'])} -> {_setting(change['to'])}")
    for change in found["settings"]:
        terminal.show(f"{change['key']}: {_setting(change['from'])} -> {_setting(change['to'])}")
    for change in found["packages"] or ():
        terminal.show(f"package {change['key']}: {change['from'] or '(none)'} -> {change['to'] or '(none)'}")
    for file in found["files"]:
        if not file["patch"]:
            terminal.show(f"{file['path']}: {file['change']}")
        for line in (file["patch"] or "").split("\n")[:-1]:
            typer.secho("\t".join(map(text.printable, line.split("\t"))), fg=_COLOURS.get(line[:1]))
    if not found["settings"] and not found["packages"] and not found["files"]:
        terminal.say(f"They have the same settings{'' if found['packages'] is None else ', packages'} and files.")
    if found["not_compared"]:
        terminal.say(f"Not compared, since they hold credentials: {text.some(map(text.path, found['not_compared']))}.")


@app.command()
@after_command.only_reminds
def packages(job_id: JobId, json: Json = False) -> None:
    """List the versions that a job had installed, as a requirements file."""
    from tpi.jobs import history

    if not (versions := job_of(job_id).packages()):
        raise TpiError(f"{job_id} has no record of its packages: it has installed none yet, or an earlier tpi ran it.")
    if json:
        terminal.show_json(versions)
        return
    for line in history.as_requirements(versions):
        terminal.show(line)


@app.command()
@after_command.changes_jobs
def edit(
    job_id: JobId,
    title: Annotated[str | None, typer.Option(help="'' removes it.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="In place of its tags. Repeatable; '' removes all.")] = None,
    priority: Annotated[str | None, typer.Option(metavar="1-6", help="While it is pending.")] = None,
    framework: Annotated[str | None, typer.Option(metavar="NAME", help="While it is pending.")] = None,
    json: Json = False,
) -> None:
    """Change a job, or every job of a sweep."""
    from tpi.jobs import history

    changes = given(tags=tag and list(filter(None, tag)), priority=priority, framework=framework)
    if title is not None:
        changes["title"] = title or None
    job_view.show(history.edit(job_id, changes), json)


@app.command()
@after_command.changes_jobs
def gc(
    cluster: Annotated[str | None, typer.Argument(metavar="[CLUSTER]", autocompletion=cluster_ids)] = None,
    older_than: Annotated[str, typer.Option(metavar="TIME", help="By default a week.")] = "7d",
    everything: Annotated[bool, typer.Option("--all", help="However recent.")] = False,
    json: Json = False,
) -> None:
    """Free the space of your old snapshots and caches, as the cluster does daily. No result is lost."""
    from tpi.jobs import client

    age = 0 if everything else options.parse_duration("--older-than", older_than)
    freed = client.collect(cluster, age, terminal.TerminalReporter())
    if json:
        terminal.show_json([{"cluster": name, "freed": size} for name, size in freed.items()])
        return
    for name, size in freed.items():
        terminal.show(f"Freed {text.size(size)} on '{name}'.")


@templates.command("ls", hidden=True)
@templates.command("list")
@after_command.only_reminds
def list_templates(json: Json = False) -> None:
    """List the templates for `tpi job init --template`."""
    from tpi.jobs import template

    found = template.list_templates()
    if json:
        terminal.show_json(found)
    else:
        rows = ((each["id"], each["status"], each["framework"], each["about"]) for each in found)
        terminal.show_table(("NAME", "KIND", "FRAMEWORK", "ABOUT"), rows)


@templates.command()
@after_command.only_reminds
def save(
    job_id: JobId,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    force: Annotated[bool, typer.Option("--force", help="Replace a saved template of this name.")] = False,
    json: Json = False,
) -> None:
    """Keep a job's settings as a template on this machine."""
    from tpi.jobs import history

    path = history.save_as_template(job_id, name, force=force)
    if json:
        terminal.show_json({"id": name, "status": "saved", "file": str(path)})
    else:
        terminal.say(f"Saved {path}. Use it with `tpi job init --template {name}`.")


@templates.command("rm", hidden=True)
@templates.command()
@after_command.only_reminds
def delete(name: Annotated[str, typer.Argument(metavar="NAME", autocompletion=template_names)]) -> None:
    """Remove a saved template."""
    from tpi.jobs import template

    template.delete(name)
    terminal.say(f"Deleted template '{name}'.")
