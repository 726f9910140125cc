"""A package that takes its version from git, in a push that has no `.git`: it is ignored, or lies above the project."""

import re

from tpi.jobs import git
from tpi.jobs.places import Places
from tpi.spec.job import JobSpec

ARCHIVAL = ".git_archival.txt"  # `git archive` fills this in, and setuptools-scm reads it where there is no repository.

_READS_ARCHIVAL = re.compile(r'\[tool\.setuptools[_-]scm\]|use_scm_version|source\s*=\s*["\']vcs["\']|scm\[simple\]')
_OWN_DESCRIBE = re.compile(r"describe_command")
_NEEDS_GIT = re.compile(r"versioneer|versioningit|dynamic-versioning|git-versioning|\bpbr\b|source\s*=\s*[\"']scm[\"']")
_BUILDS = re.compile(
    r"\b(pip3?|poetry|pdm)\s+install\b[^;&|]*\s['\"]?\.(?![\w.])|\buv\s+(sync|run|build)\b|\b(poetry|pdm)\s|setup\.py"
)


def provide(places: Places, spec: JobSpec) -> None:
    """Tell the build its version, or warn that it will find none."""
    source = "\n".join(git.read(places.root / name) for name in ("pyproject.toml", "setup.py"))
    source = re.sub(r"(?m)^\s*#.*", "", source)
    reads_archival = _READS_ARCHIVAL.search(source)
    if not (reads_archival or _NEEDS_GIT.search(source)) or not (repository := git.around(places.root)):
        return
    if reads_archival and not _OWN_DESCRIBE.search(source):
        describing = git.Question(places.root, "describe", "--tags", "--long", "--match", "*[0-9]*")
        commit = git.ask(places.root, "log", "-1", "--no-show-signature", "--format=node: %H%nnode-date: %cI")
        name = describing.answer()
        if commit and not describing.timed_out:
            places.lay_text(ARCHIVAL, f"{commit}\n" + (f"describe-name: {name}\n" if name else ""))
            return
    is_given = any(
        re.search("_(PRETEND_VERSION|BYPASS)|(SCM|PBR)_VERSION", each) for each in (*spec.env, *spec.commands)
    )
    if any(map(_BUILDS.search, spec.commands)) and not is_given:
        remedy = 'End `ignore` with "!.git"'
        if repository.top != places.root:
            remedy = f"Put the job file in {repository.top}, and begin its commands with `cd`"
        places.warnings.append(f"The package takes its version from git, and the job gets no .git. {remedy}.")
