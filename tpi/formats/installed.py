"""What a job's environment had. docs/dependencies.md describes it for users."""

from typing import TypedDict

# By normalised name: a version, or `VERSION @ URL` for a package that came from no index. A git URL ends in its commit.
Packages = dict[str, str]


class Installed(TypedDict):
    """`attempts/N/workers/RANK/installed.json`, which is written after each install and as the job ends."""

    python: str | None  # Such as 3.12.4.
    packages: Packages  # conda's have `conda:` before their names.
    steps: dict[str, Packages]  # What each install added or changed, by a digest of that command and the earlier ones.
