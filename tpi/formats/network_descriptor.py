"""The network descriptor: what a network's stack tells the clusters and volumes that are put in it."""

from typing import TypedDict

FORMAT = 1


class Subnets(TypedDict):
    """The ids of a zone's two subnets."""

    public: str
    private: str


class NetworkDescriptor(TypedDict):
    id: str
    uuid: str
    account: str
    region: str
    vpc: str
    nat: bool  # Whether tpi made the VPC, and with it a NAT gateway.
    zones: dict[str, Subnets]
    format: int
