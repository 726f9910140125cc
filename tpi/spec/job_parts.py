"""The values of a job file's keys, in the forms that people write them."""

import posixpath
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tpi.errors import BadInput
from tpi.files import is_inside
from tpi.formats import layout
from tpi.formats.image_reference import is_archive
from tpi.node.jobs.records import check_id
from tpi.spec import names
from tpi.spec.reading import Model
from tpi.spec.values import Count, Mebibytes, Text, Texts, listed, repeated, variable

MAX_NODES = 512
MAX_PATTERNS = 1000

# A job needs these where they are. It can mount below the first kind, and not even below the second.
_SYSTEM = "/ /bin /dev /etc /lib /lib64 /run /sbin /tmp /usr /usr/bin /usr/lib /var /var/lib /var/tmp"
_CLOSED = ("/proc", "/sys", "/run/tpi", str(layout.STATE), str(layout.SCRATCH))
_REFERENCE = r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?"


def _command(command: str) -> str:
    if not command.strip():
        raise ValueError("a command cannot be empty.")
    return command


def _patterns(patterns: list[str]) -> list[str]:
    lines = [line for pattern in patterns for line in pattern.split("\n") if line.strip()]
    if len(lines) > MAX_PATTERNS or sum(map(len, lines)) > MAX_PATTERNS * 64:
        raise ValueError(f"at most {MAX_PATTERNS:,} patterns, of {MAX_PATTERNS * 64:,} characters in all.")
    for line in lines:
        if ".." in line.lstrip("!").split("/") or line.startswith("~/"):
            raise ValueError(f"'{line}' is outside the project. Patterns start at the job file's folder.")
    return [re.sub(r"^(!?)\./", r"\1/", line) for line in lines]


def _boolean_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _python(value: object) -> str:
    if isinstance(value, float):
        raise ValueError("put the version in quotes: without them, 3.10 and 3.1 are the same number.")
    if not (match := re.fullmatch(r"(?:python ?)?(3\.\d{1,2})", str(value).strip(), re.I)):
        raise ValueError('expected a version such as "3.11".')
    return match[1]


def node_range(value: object) -> tuple[int, int]:
    text = "-".join(map(str, value)) if isinstance(value, list) and len(value) == 2 else str(value)
    match = re.fullmatch(r"(\d{1,9})(?: *(?:[-:\u2013]|\.\.) *(\d{1,9}))?", text.strip(), re.A)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_NODES:
        raise ValueError(f'expected a number from 1 to {MAX_NODES}, or a range such as "2-4".')
    return int(match[1]), int(match[2] or match[1])


def _nodes(value: object) -> int | str:
    least, most = node_range(value)
    return least if least == most else f"{least}-{most}"


def _id(text: str) -> str:
    try:
        return check_id(text.strip())
    except BadInput:
        raise ValueError("expected the id of a job or a sweep, such as j-4k7q2m9xw3ab.") from None


def _image(text: str) -> str:
    text = re.sub(r"^(docker://|oci-archive:|docker-archive:)", "", text.strip())
    if is_archive(text):
        if not is_inside((text := posixpath.normpath(text)).removeprefix("/")):
            raise ValueError("an archive is in the project, or has its whole path on the cluster.")
    elif not re.fullmatch(_REFERENCE, text, re.A):
        raise ValueError("expected an image such as python:3.12, a .tar archive, or a preset such as pytorch.")
    return text


def _mount_point(text: str) -> str:
    if not text.strip().startswith("/") or not text.isprintable() or ":" in text:
        raise ValueError(f"'{text}' is not a whole path, such as /workspace.")
    path = posixpath.normpath("/" + text.strip().lstrip("/"))
    if path in _SYSTEM.split() or f"{path}/".startswith(tuple(f"{folder}/" for folder in _CLOSED)):
        raise ValueError(f"the job needs {path} as it is. Choose another path, such as /workspace.")
    return path


def _volumes_as_list(value: object) -> object:
    if not isinstance(value, dict):
        return listed(value)
    return [
        ":".join([*str(other).split(":")[:1], key, *str(other).split(":")[1:]]) if key[:1] == "/" else f"{key}:{other}"
        for key, other in zip(map(str, value), value.values(), strict=True)
    ]


def _volume(text: str) -> str:
    """STORAGE[/FOLDER]:PATH[:ro]."""
    source, path, *mode = [*text.strip().split(":"), ""][: max(2, text.count(":") + 1)]
    if not path or mode not in ([], ["ro"], ["rw"]) or not is_inside(source := source.rstrip("/")):
        raise ValueError('expected "STORAGE:/path", "STORAGE/folder:/path" or "STORAGE:/path:ro".')
    try:
        names.check_id(source.partition("/")[0])
    except BadInput as error:
        raise ValueError(str(error)) from None
    volume = f"{source}:{_mount_point(path)}"
    return f"{volume}:ro" if mode == ["ro"] else volume


def _scratch_as_table(value: object) -> object:
    if not isinstance(value, dict):
        return {"/scratch": value}
    if len({_mount_point(str(path)) for path in value}) < len(value):
        raise ValueError("two of these are the same mount point.")
    return value


def _values(values: list[str]) -> list[str]:
    if (twice := repeated(values)) is not None:
        raise ValueError(f"'{twice}' is listed twice.")
    return values


Command = Annotated[Text, AfterValidator(_command)]
Commands = Annotated[list[Command], BeforeValidator(listed)]
Patterns = Annotated[Texts, AfterValidator(_patterns)]
Name = Annotated[str, AfterValidator(variable)]
Value = Annotated[Text, BeforeValidator(_boolean_as_text)]
Values = Annotated[list[Value], Field(min_length=1, max_length=1000), BeforeValidator(listed), AfterValidator(_values)]
Python = Annotated[str, BeforeValidator(_python)]
Nodes = Annotated[int | str, BeforeValidator(_nodes)]
Ids = Annotated[list[Annotated[Text, AfterValidator(_id)]], BeforeValidator(listed)]
Image = Annotated[Text, AfterValidator(_image)]
Volumes = Annotated[list[Annotated[Text, AfterValidator(_volume)]], BeforeValidator(_volumes_as_list)]
Scratch = Annotated[dict[Annotated[str, AfterValidator(_mount_point)], Mebibytes], BeforeValidator(_scratch_as_table)]
Ports = Annotated[list[Annotated[Count, Field(ge=1024, le=65535)]], BeforeValidator(listed)]


class Role(Model):
    """Ranks of an MPI job that are alike. The resources are each rank's."""

    command: Command
    count: Count = Field(1, ge=1, le=4096)
    gpus: Count = Field(0, ge=0)
    cpus: Count | None = Field(None, ge=1)
    memory: Mebibytes | None = None
