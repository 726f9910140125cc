"""Field types for hosts, networks and regions, which several providers' tables have."""

import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from tpi.spec.reading import Model
from tpi.spec.values import Count, PublicKey, Text, matching


def _cidr(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text.strip()))
    except ValueError:
        raise ValueError("expected an IPv4 address, or a network such as 203.0.113.0/24.") from None


REGION = r"[a-z]{2,4}(-[a-z]+)+-\d"

Region = Annotated[Text, matching(REGION, "a region such as us-east-1")]
Cidr = Annotated[Text, AfterValidator(_cidr)]
Address = Annotated[
    Text, matching(r"[A-Za-z0-9]([A-Za-z0-9_.-]*)|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*:[0-9A-Fa-f]+", "a host's name or address")
]
Port = Annotated[Count, Field(ge=1, le=65535)]
FabricVariables = dict[
    Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")],
    Annotated[Text, matching(r"[\w.,:/=^+@%-]*", "letters, digits and any of . , : / = ^ + @ % -")],
]


_MOST_ADDRESSES = 1 << 24  # A /8. Two halves of the internet are no narrower than 0.0.0.0/0.


def is_the_world(cidrs: list[str]) -> bool:
    """Whether these networks let in much of the internet."""
    networks = ipaddress.collapse_addresses(map(ipaddress.IPv4Network, cidrs))
    return sum(network.num_addresses for network in networks if not network.is_private or not network.prefixlen) > (
        _MOST_ADDRESSES
    )


Account = Annotated[Text, matching(r"[A-Za-z_][\w.-]{0,31}", "an account's name")]


def split_host(text: str) -> dict[str, str | int]:
    """`[user@]host[:port]` as a table."""
    user, _, place = text.strip().rpartition("@")
    match = re.fullmatch(r"\[(.+)\](?::(\w+))?|([^:]+):(\w+)", place)
    host, port = (match[1] or match[3], match[2] or match[4]) if match else (place, None)
    values = {"user": user, "host": host, "port": int(port) if port and port.isdecimal() else port}
    return {key: value for key, value in values.items() if value is not None and value != ""}


class Endpoint(Model):
    host: Address
    port: Port = 22
    user: Account | None = None
    host_key: PublicKey | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return split_host(value) if isinstance(value, str) else value

    def __str__(self) -> str:
        return self.host if self.port == 22 else f"{self.host}:{self.port}"
