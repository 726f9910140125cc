"""`tpi job why`."""

import typer

from tpi.cli import after_command, terminal
from tpi.cli.job_follow import job_of
from tpi.cli.options import JobId, Json

app = typer.Typer()


@app.command()
@after_command.only_reminds
def why(job_id: JobId, json: Json = False) -> None:
    """Explain why a job is pending, has failed or is slow, and say what to do."""
    from tpi.jobs.why_text import as_text

    found = job_of(job_id).why()
    if json:
        terminal.show_json(found)
    else:
        terminal.show(as_text(found))
