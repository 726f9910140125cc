"""What `tpi job push PATH` means: a job file, a folder that has one, or a folder whose files say what to run."""

from pathlib import Path

from tpi import text
from tpi.errors import BadInput
from tpi.jobs import conventions
from tpi.jobs.progress import Reporter
from tpi.spec.job import JobSpec, load_job

IGNORE = [".git", ".venv", "venv/", "__pycache__/", "*.pyc", ".env", "/outputs/"]


def job_files(folder: Path) -> list[Path]:
    return sorted({*folder.glob("*.tp.toml"), *folder.glob("tp.config*.toml")})


def load(path: Path, reporter: Reporter) -> tuple[JobSpec, Path]:
    """The job, and the folder to upload."""
    if not path.is_dir():
        return load_job(path), path.absolute().parent.resolve()
    files = job_files(path)
    if len(files) > 1:
        raise BadInput(f"{path} has several job files: {text.some(file.name for file in files)}. Name one.")
    if files:
        reporter.note(f"Using {files[0]}.")
        return load_job(files[0]), path.resolve()

    project = conventions.Project(path)
    start, config = project.start(), project.config()
    commands = [*project.install(), start]
    reporter.note(f"{path} has no job file, so this runs `{'; '.join(commands)}`, and saves outputs/.")
    ignore = [*IGNORE, *conventions.environments(path, IGNORE)]
    env = {"TPI_CONFIG": config} if config else {}
    return JobSpec(commands=commands, outputs=["/outputs/"], ignore=ignore, env=env), path.resolve()
