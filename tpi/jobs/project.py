"""What `tpi job push PATH` means: a job file, a folder that has one, or a folder that has only a main.py."""

from pathlib import Path

from tpi import text
from tpi.errors import BadInput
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
    if not (path / "main.py").is_file():
        raise BadInput(f"{path} has neither a *.tp.toml nor a main.py. Name a job file, or run `tpi job init` there.")

    config = next((name for name in ("config.yaml", "config.yml") if (path / name).is_file()), None)
    commands = ["pip install -r requirements.txt"] if (path / "requirements.txt").is_file() else []
    commands.append(f"python main.py --config {config}" if config else "python main.py")
    reporter.note(f"{path} has no job file, so this runs `{'; '.join(commands)}`, and saves outputs/.")
    env = {"TPI_CONFIG": config} if config else {}
    return JobSpec(commands=commands, outputs=["/outputs/"], ignore=IGNORE, env=env), path.resolve()
