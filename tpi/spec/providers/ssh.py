"""The keys of the `ssh` provider: machines that a team already has."""

import ipaddress
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tpi.spec.reading import Model
from tpi.spec.values import Count, PublicKey, Text, listed, matching, repeated

Address = Annotated[
    Text, matching(r"[A-Za-z0-9]([A-Za-z0-9_.-]*)|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*:[0-9A-Fa-f]+", "a host's name or address")
]
Account = Annotated[Text, matching(r"[A-Za-z_][\w.-]{0,31}", "an account's name")]
Port = Annotated[Count, Field(ge=1, le=65535)]
FabricVariables = dict[
    Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")],
    Annotated[Text, matching(r"[\w.,:/=^+@%-]*", "letters, digits and any of . , : / = ^ + @ % -")],
]


def split_host(text: Any) -> Any:
    """`[user@]host[:port]` as a table."""
    if not isinstance(text, str):
        return text
    user, _, place = text.strip().rpartition("@")
    match = re.fullmatch(r"\[(.+)\](?::(\w+))?|([^:]+):(\w+)", place)
    host, port = (match[1] or match[3], match[2] or match[4]) if match else (place, None)
    values = {"user": user, "host": host, "port": int(port) if port and port.isdecimal() else port}
    return {key: value for key, value in values.items() if value not in (None, "")}


def _network(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text))
    except ValueError:
        raise ValueError("expected an IPv4 network such as 10.99.0.0/16.") from None


class Endpoint(Model):
    host: Address
    port: Port = 22
    user: Account | None = None
    host_key: PublicKey | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return split_host(value)

    def __str__(self) -> str:
        return self.host if self.port == 22 else f"{self.host}:{self.port}"


class Host(Endpoint):
    index: Count | None = Field(None, ge=0, le=9999)


class Fabric(Model):
    subnet_manager: bool = False
    ipoib: Annotated[Text, AfterValidator(_network)] | None = None
    soft_roce: Annotated[Text, matching(r"\w[\w.-]{0,14}", "a network interface such as eth1")] | None = None
    variables: FabricVariables = {}


class SshCluster(Model):
    user: Account = "root"
    jumphost: Endpoint | None = None
    hosts: Annotated[list[Host], BeforeValidator(listed)] = Field(min_length=1)
    fabric: Fabric = Fabric.model_construct()

    @model_validator(mode="after")
    def _distinct(self) -> "SshCluster":
        places = [str(host).lower() for host in (self.jumphost, *self.hosts) if host]
        if twice := repeated(places):
            raise ValueError(f"{twice} is listed twice.")
        if len(workers := self.workers()) < len(self.hosts):
            raise ValueError("two hosts have the same `index`. A host without one follows the host before it.")
        if self.fabric.ipoib and ipaddress.IPv4Network(self.fabric.ipoib).num_addresses < max(workers) + 3:
            raise ValueError(f"fabric.ipoib: {self.fabric.ipoib} is too small for worker {max(workers)}.")
        return self

    def workers(self) -> dict[int, Host]:
        """By the number in their node's name."""
        numbered, index = {}, -1
        for host in self.hosts:
            index = index + 1 if host.index is None else host.index
            numbered[index] = host
        return numbered
