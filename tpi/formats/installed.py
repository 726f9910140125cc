"""What a job's environment had. docs/dependencies.md describes it for users."""

from typing import NotRequired, TypedDict

# By normalised name, with `conda:` before that of a conda package. Each has its version, and then ` @ ` and its origin
# if that is no Python index: a URL, which for git ends in the commit, or LOCAL for a folder or a file on the cluster.
Packages = dict[str, str]

CONDA = "conda:"
LOCAL = "local"


class Step(TypedDict):
    """What it takes to repeat one install with the same result."""

    added: Packages
    uv_lock: NotRequired[str]  # If the install wrote one.


# By a digest of what the install and those before it were asked for. A rerun has the first job's in `pinned.json`.
Steps = dict[str, Step]


class Versions(TypedDict):
    python: str | None  # Such as 3.12.4.
    packages: Packages


class Installed(Versions):
    """`attempts/N/installed.json`, which the first worker writes after each install, and as the job ends."""

    steps: Steps
