"""What the deploys tell a node of who may get in: its accounts, and the other nodes."""

from typing import TypedDict

from tpi.formats.descriptor import Account


class Admin(TypedDict):
    """The account through which operators configure the node."""

    name: str
    keys: list[str]


class Accounts(TypedDict):
    """`/etc/tpi/accounts.json`."""

    login: bool  # Whether this node faces outward.
    admin: Admin
    users: dict[str, Account]


class Peers(TypedDict):
    """`/etc/tpi/peers.json`, where no provider keeps strangers away from the nodes' ports."""

    node: str  # This one.
    nodes: dict[str, str]  # Each one's address.
