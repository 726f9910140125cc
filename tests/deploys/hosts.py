"""Stand-ins for a node: one that is given its facts, and this machine's own shell for files in a test's folder."""

from pyinfra.api import Config, Host, Inventory, State
from pyinfra.api.deploy import add_deploy
from pyinfra.context import ctx_host, ctx_state

from tpi.deploys import queued
from tpi.deploys.connector import RootShell


class HostWithFacts(Host):
    def get_fact(self, fact, *args, **kwargs):
        fact().command(*args, **kwargs)  # Fails if the arguments are wrong.
        return self.facts.get(fact, fact.default())


def operations_of(deploy, facts):
    """Each operation that `deploy()` queues, with its commands on a host that has these facts and otherwise nothing."""
    inventory = Inventory.empty()
    host = HostWithFacts("node", inventory, groups=[])
    host.facts, inventory.hosts = facts, {host.name: host}
    state = State(inventory, Config(TEMP_DIR="/tmp"), check_for_changes=False)
    add_deploy(state, deploy, host=host)
    with ctx_state.use(state), ctx_host.use(host):
        operations = [queued.operation(host, key) for key in host.op_hash_order]
        return [(operation, list(operation.commands())) for operation in operations]


def commands_of(operation, facts, **arguments):
    ((_, commands),) = operations_of(lambda: operation(**arguments), facts)
    return commands


class _NoSsh:
    def command(self, node, *words):
        return ["sh"]


class LocalShell(RootShell):
    """Keeps each command that it has run."""

    def __init__(self):
        super().__init__(_NoSsh(), "node")
        self.commands = []

    def run(self, command, stdin=b""):
        self.commands.append(command)
        return super().run(command, stdin)
