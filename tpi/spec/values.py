"""Field types that take values as people write them."""

import base64
import binascii
import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from tpi import text as wording
from tpi.durations import seconds
from tpi.formats import providers
from tpi.node.slurm.priorities import PRIORITIES
from tpi.spec.catalog import InstanceType

FORMAT = 1  # Of stack files and job files.


def _format(value: int) -> int:
    if value != FORMAT:
        raise ValueError(f"this tpi reads format {FORMAT}. Install a newer tpi.")
    return value


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a whole number.")
    return value


def _text(value: object) -> object:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, str) and "\0" in value:
        raise ValueError("text cannot hold a NUL character.")
    return value


def listed(value: object) -> object:
    """One value where a list is expected is a list of one."""
    return [value] if isinstance(value, str | int | float) else value


def repeated(values: Iterable[str]) -> str | None:
    """The first that is there more than once."""
    return next((value for value, times in Counter(values).items() if times > 1), None)


def lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def off_as_none(value: object) -> object:
    return None if str(value).strip().lower() in ("false", "off", "never", "none") else value


def mebibytes(value: object) -> int:
    """A size in MiB. Units are binary however they are spelled, as in Slurm; a bare number is GiB."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?(?:([mgt])i?b?)?", str(value).strip(), re.I | re.A)
    if not match or not float(match[1]):
        raise ValueError("expected a size such as 16GB, 16Gi or 512MB.")
    return math.ceil(float(match[1]) * {"m": 1, "g": 1 << 10, "t": 1 << 20}[(match[2] or "g").lower()])


def _gibibytes(value: object) -> int:
    try:
        return math.ceil(mebibytes(value) / 1024)
    except ValueError:
        raise ValueError("expected a size such as 500, 500GB or 2TB.") from None


def dollars(value: object) -> float:
    match = re.fullmatch(
        r"\$? ?((?:\d{1,3}(?:,\d{3}){1,3}|\d{1,12})(?:\.\d+)?)(?: ?usd)?", str(value).strip(), re.I | re.A
    )
    if not match:
        raise ValueError("expected an amount in dollars, such as 12.50.")
    return float(match[1].replace(",", ""))


def variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a variable's name has only letters, digits and underscores, and no digit first.")
    return name


def matching(pattern: str, expected: str) -> AfterValidator:
    """For text that goes into the nodes' settings, and so is held to a plain form."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text.strip(), re.A):
            raise ValueError(f"expected {expected}.")
        return text.strip()

    return AfterValidator(check)


def public_key(text: str) -> str:
    """One OpenSSH public key, on one line."""
    if "PRIVATE KEY" in text:
        raise ValueError("this is a private key. Give the public one, from the .pub file.")
    kind, data, *comment = [*text.split(), "", ""]
    try:
        blob = base64.b64decode(data, validate=True)
    except (binascii.Error, ValueError):
        blob = b""
    fields = []
    while len(blob) >= 4 and len(blob) >= (end := 4 + int.from_bytes(blob[:4])):
        fields.append(blob[4:end])
        blob = blob[end:]
    if blob or len(fields) < 2 or fields[0] != kind.encode() or len(text.strip().splitlines()) != 1:
        raise ValueError("not one whole SSH public key. Paste the line from a .pub file: 'ssh-ed25519 AAAA…'.")
    return " ".join([kind, data, *comment]).strip()


Count = Annotated[int, BeforeValidator(_not_a_boolean)]
Format = Annotated[Count, AfterValidator(_format)]
Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[Text], BeforeValidator(listed)]
# These two are dumped with their units, so that a dump reads back as it was.
Mebibytes = Annotated[
    int,
    BeforeValidator(mebibytes),
    PlainSerializer(lambda size: f"{size}MB" if size % 1024 else f"{size // 1024}GB", return_type=str),
]
Seconds = Annotated[int, BeforeValidator(seconds), PlainSerializer(wording.duration, return_type=str)]
Patience = Annotated[Annotated[Seconds, Field(ge=5)] | None, BeforeValidator(off_as_none)]
Dollars = Annotated[float, BeforeValidator(dollars)]
Priority = Annotated[Count, Field(ge=PRIORITIES[0], le=PRIORITIES[-1])]
Gibibytes = Annotated[int, BeforeValidator(_gibibytes)]
PublicKey = Annotated[str, AfterValidator(public_key)]
PublicKeys = Annotated[list[PublicKey], BeforeValidator(listed)]
if TYPE_CHECKING:
    Provider = str
else:
    Provider = Annotated[Literal[providers.NAMES], BeforeValidator(lowered)]
TypeName = Annotated[Text, AfterValidator(lambda text: str(InstanceType.parse(text)))]
