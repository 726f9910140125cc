"""A package that takes its version from git, in a push that has no `.git`: it is ignored, or lies above the project."""

import re

from tpi.jobs import git
from tpi.jobs.places import Places
from tpi.spec.job import JobSpec

ARCHIVAL = ".git_archival.txt"  # `git archive` fills this in, and setuptools-scm reads it where there is no repository.

# These are compiled only for a project that needs them.
_SETUPTOOLS_SCM = r"\[tool\.setuptools[_-]scm\]|use_scm_version|scm\[simple\]"
_HATCH_VCS = r"source\s*=\s*[\"']vcs[\"']"
_OTHERS = r"versioneer|versioningit|dynamic-versioning|git-versioning|\bpbr\b|source\s*=\s*[\"']scm[\"']"
_BUILDS = r"\binstall\b[^;&|]*\s['\"]?\.(?![\w.])|\buv\s+(sync|run|build)\b|\b(poetry|pdm)\s|setup\.py"
_GIVEN = r"_(PRETEND_VERSION|BYPASS)|(SCM|PBR)_VERSION"


def provide(places: Places, spec: JobSpec) -> None:
    """Tell the build its version, or warn that it will find none."""
    files = (git.read(places.root / name) for name in ("pyproject.toml", "setup.py"))
    source = "\n".join(line for file in files for line in file.splitlines() if not line.lstrip().startswith("#"))
    if not source or not (repository := git.around(places.root)):
        return
    if not re.search(f"{_SETUPTOOLS_SCM}|{_HATCH_VCS}|{_OTHERS}", source):
        return
    if _reads_archival(source) and (archival := _archival(places)):
        places.lay_text(ARCHIVAL, archival)
        return
    is_given = any(re.search(_GIVEN, each) for each in (*spec.env, *spec.commands))
    if any(re.search(_BUILDS, command) for command in spec.commands) and not is_given:
        remedy = 'End `ignore` with "!.git"'
        if repository.top != places.root:
            remedy = f"Push {repository.top} with its .git, and begin the commands with `cd`"
        places.warnings.append(f"The package takes its version from git, and the job gets no .git. {remedy}.")


def _reads_archival(source: str) -> bool:
    if "describe_command" in source:  # It has its own way to choose a tag.
        return False
    if re.search(_HATCH_VCS, source):  # Given a `root`, it looks only there.
        return not re.search(r"\broot[\"']?\s*=\s*[\"']\.\.", source)
    return bool(re.search(_SETUPTOOLS_SCM, source))


def _archival(places: Places) -> str | None:
    describing = git.Question(places.root, "describe", "--tags", "--long", "--match", "*[0-9]*")
    commit = git.ask(places.root, "log", "-1", "--no-show-signature", "--format=node: %H%nnode-date: %cI")
    name = describing.answer()
    if not commit or describing.timed_out:
        return None
    return f"{commit}\ndescribe-name: {name}\n" if name else f"{commit}\n"
