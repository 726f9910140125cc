"""What every provider has to satisfy once a cluster is up. Each provider's test bed calls `check` on one of its own.

The checks run in a process of their own, with the operator's variables, since those lead to the bed.
"""

import sys
from pathlib import Path
from uuid import uuid4

from tpi import providers
from tpi.errors import TpiError
from tpi.formats.providers import traits_of
from tpi.spec.stack_file import StackFile
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


def check(operator, cluster_id):
    """The cluster has to be running and idle, and is so again afterwards."""
    operator.but(PYTHONPATH=Path(__file__).parents[2]).run([sys.executable, "-m", __name__, cluster_id])
    if traits_of(operator.json("cluster", "info", cluster_id)["provider"]).can_stop:
        assert operator.json("cluster", "start", cluster_id)["status"] == "RUNNING"


def it_sees_every_node_and_no_other_clusters(provider, cluster):
    names = [node.name for node in cluster.nodes]
    machines = providers.machines_of(cluster)
    assert machines.running(names) == provider.census().running(cluster.uuid, cluster.site, names)
    assert machines.running(names) == dict.fromkeys(names, True)
    assert machines.stop_reason(cluster.login.name) == ""
    machines.require_right_place(cluster)

    stranger = provider.machines(str(uuid4()), cluster.site)
    assert stranger.running() == {}
    stranger.sweep()
    assert machines.running(names) == dict.fromkeys(names, True)


def it_finds_the_cluster_without_the_state(provider, cluster, spec):
    assert cluster.uuid in [label.uuid for label in provider.find(cluster.id, spec)]
    assert provider.find(f"not-{cluster.id}", spec) == []
    found = provider.examine(cluster.id, spec, cluster.uuid)
    assert (found.uuid, found.differences) == (cluster.uuid, [])
    assert found.running == {node.name: True for node in cluster.nodes}
    assert found.site.items() <= cluster.site.items()
    assert found.host_keys == {node.name: node.host_key for node in cluster.nodes}


def the_storage_that_it_has_attached_exists(cluster, state):
    for mount in cluster.mounts:
        assert providers.backing_of(state[mount["id"]].storage()).exists()


def a_stop_and_a_start_are_safe_to_repeat(cluster):
    machines, names = providers.machines_of(cluster), [node.name for node in cluster.nodes]
    machines.require_stoppable()
    for switch, is_on in ((machines.stop, False), (machines.start, True)):
        for _ in range(2):
            switch(names[-1:])
            assert machines.running(names) == dict.fromkeys(names, True) | {names[-1]: is_on}
    assert machines.interrupted(cluster, print) == machines.released(cluster) == []


def it_refuses_to_switch_machines_that_are_not_its_own(cluster):
    machines, node = providers.machines_of(cluster), cluster.nodes[-1].name
    calls = [machines.require_stoppable, lambda: machines.stop([node]), lambda: machines.discard(node)]
    for call in calls:
        try:
            call()
        except TpiError:
            continue
        raise AssertionError(f"{call} was not refused")


def main(cluster_id):
    workspace = Workspace.current()
    state = stacks.read(workspace)
    cluster, spec = state[cluster_id].descriptor(), StackFile(workspace.stack_file(cluster_id)).cluster()
    provider = providers.get(cluster.provider)
    assert not [line for line in provider.diagnose() if line.remedy]
    assert provider.vanished_resources(state[cluster_id]) == []
    assert bool(provider.pricing.still_billing(state[cluster_id])) == provider.traits.billed
    it_sees_every_node_and_no_other_clusters(provider, cluster)
    it_finds_the_cluster_without_the_state(provider, cluster, spec)
    the_storage_that_it_has_attached_exists(cluster, state)
    if provider.traits.can_stop:
        a_stop_and_a_start_are_safe_to_repeat(cluster)
    else:
        it_refuses_to_switch_machines_that_are_not_its_own(cluster)


if __name__ == "__main__":
    main(sys.argv[1])
