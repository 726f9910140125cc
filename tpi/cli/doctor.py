"""`tpi doctor`."""

from typing import Annotated

import typer

from tpi import text
from tpi.cli import terminal
from tpi.cli.options import Json, OptionalClusterId
from tpi.doctor import findings
from tpi.doctor.findings import FAILED, OK, WARNING, Finding

app = typer.Typer()

_COLOURS = {OK: "green", WARNING: "yellow", FAILED: "red"}


@app.command()
def doctor(
    cluster: OptionalClusterId = None,
    deep: Annotated[bool, typer.Option("--deep", help="Also measure the bandwidth between idle nodes.")] = False,
    bundle: Annotated[
        bool, typer.Option("--bundle", help="Also write an archive of versions and logs for a bug report, and exit 0.")
    ] = False,
    json: Json = False,
) -> None:
    """Check this machine and its clusters, and say how to mend what is wrong. Exits 1 if a check failed."""
    from tpi.doctor import checks

    if bundle:
        _write_bundle(cluster, deep=deep, json=json)
        return
    found = checks.examine(cluster, deep=deep)
    if json:
        terminal.show_json([finding.to_json() for finding in found])
    else:
        _show(found)
    if any(finding.status == FAILED for finding in found):
        raise typer.Exit(1)


def _show(found: list[Finding]) -> None:
    for finding, (status, row) in zip(found, findings.table(found), strict=True):
        typer.echo(typer.style(status, fg=_COLOURS[finding.status]) + row)


def _write_bundle(cluster: str | None, *, deep: bool, json: bool) -> None:
    from tpi.doctor.bundle import archive, contents

    terminal.say("Checking, and gathering versions and logs…")
    gathered = contents.gather(cluster, deep=deep)
    written = archive.write(gathered)
    if json:
        terminal.show_json(written)
        return
    _show(gathered.findings)
    lines = ["", f"Wrote {written['path']}", f"It has {text.some(written['files'], 12)}.", *written["notes"]]
    typer.echo(text.printable("\n".join([*lines, archive.CAUTION])))
