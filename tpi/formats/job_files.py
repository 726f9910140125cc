"""Lists of a job's files: its saved outputs, what a client may fetch, and its credential files."""

from typing import Literal, NotRequired, TypedDict, final

# Where `fetch` finds a file: its path in the listing's area, or its offset in an archive. By default, `path`.
_Source = TypedDict("_Source", {"from": str | int}, total=False)


@final
class FileEntry(_Source):
    path: str
    size: int
    sha256: str
    executable: bool
    mtime_ns: NotRequired[int | None]


@final
class LinkEntry(TypedDict):
    path: str
    link: str


Entry = FileEntry | LinkEntry  # `"link" in entry` tells them apart.
Area = Literal["outputs", "record", "uploads"]  # The saved outputs, the job's whole folder, or the upload cache.


class Written(TypedDict):
    """What a job wrote and did not save."""

    files: int
    size: int
    largest: list[str]


class OutputsSummary(TypedDict):
    files: int
    size: int
    unmatched: list[str]  # Patterns.
    written: NotRequired[Written | None]


class SavedOutputs(TypedDict):
    """`outputs.json`, which lists `outputs/`."""

    format: int
    entries: list[Entry]
    unmatched: list[str]
    folders: NotRequired[list[str]]  # The empty ones.
    warnings: NotRequired[list[str]]
    screened: NotRequired[bool]  # It has no credentials but those that the job asked to have saved.


class Listing(TypedDict):
    """Files that a client can fetch. The optional keys are later additions, and a snapshot has only some."""

    area: Area
    entries: list[Entry]
    unmatched: list[str]
    missing: list[str]  # Of the paths that were asked for.
    folders: NotRequired[list[str]]
    saved: NotRequired[bool]  # Or else the files are as the job has them now.
    all: NotRequired[bool]  # It has all that the job wrote, output or not.
    screened: NotRequired[bool]
    credential_files: NotRequired[list[str]]
    written: NotRequired[Written | None]
    warnings: NotRequired[list[str]]


class CredentialFile(TypedDict):
    """As it is pushed, and as `uploads/USER/secrets/ID.files` has it by its path until the job ends."""

    base64: str
    executable: bool
    mtime_ns: int | None
