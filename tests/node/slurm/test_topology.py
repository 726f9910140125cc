"""From what ibnetdiscover prints on each worker, or a provider answers, to topology.conf."""

import json
import re
from unittest.mock import Mock

import pytest

from tests.support.client import write_files
from tests.support.infiniband import Fabric, program, rail_optimized
from tests.support.records import descriptor
from tpi.formats import slurm_nodes
from tpi.node.daemon import slurm_nodes as watches
from tpi.node.hardware import infiniband
from tpi.node.slurm import topology


@pytest.fixture(autouse=True)
def state_volume(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm_nodes, "FABRIC", tmp_path / "fabric")
    monkeypatch.setattr(slurm_nodes, "PLACEMENT", tmp_path / "placement.json")


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    def on(fabric, machine, changed=()):
        """Gives the adapters from which the machine swept."""
        folder = write_files(tmp_path / machine, fabric.files_of(machine) | {"swept": ""} | dict(changed))
        write_files(folder, {"ibnetdiscover": program(folder)})
        (folder / "ibnetdiscover").chmod(0o755)
        monkeypatch.setattr(infiniband, "ADAPTERS", folder)
        monkeypatch.setattr(infiniband, "IBNETDISCOVER", str(folder / "ibnetdiscover"))
        infiniband.publish(machine)
        return (folder / "swept").read_text().split()

    return on


def switches(workers):
    """The workers under each switch but the root, with one letter for each."""
    below = dict(re.findall(r"SwitchName=(\S+) \w+=(\S+)", topology.conf(list(workers), {})))

    def nodes(name):
        return "".join(sorted("".join(map(nodes, below[name].split(","))))) if name in below else name

    assert not below or nodes(topology.ROOT) == "".join(sorted(workers))
    return sorted(nodes(name) for name in below if name != topology.ROOT)


def test_a_rail_optimized_fabric_has_a_switch_for_each_unit_and_each_pod(sweep):
    fabric = rail_optimized(["ef", "gh"], fabric=rail_optimized(["ab", "cd"], pod="p"), pod="q")
    for spine in ("pspine-0", "pspine-1", "qspine-0", "qspine-1"):
        fabric.cable(spine, "core")
    fabric.plug("manager", "pspine-0")
    assert [sweep(fabric, machine) for machine in "abcdefgh"] == [["mlx5_0"]] * 8
    assert switches("abcdefgh") == ["ab", "abcd", "cd", "ef", "efgh", "gh"]


def test_rails_that_no_spine_joins_are_each_swept(sweep):
    fabric = rail_optimized(["ac", "bd"], rails=4, spines=0)
    assert [len(sweep(fabric, machine)) for machine in "abcd"] == [4] * 4
    assert switches("abcd") == ["ac", "bd"]


def test_a_port_that_is_down_parts_no_nodes_and_a_storage_fabric_joins_none(sweep):
    fabric = rail_optimized(["ac", "bd"])
    for machine in "abcd":
        for leaf in ("storage-0", "storage-1"):
            fabric.plug(machine, leaf)
        sweep(fabric, machine, {"mlx5_0/ports/1/phys_state": "2: Polling\n"} if machine == "a" else {})
    assert switches("abcd") == ["ac", "bd"]


def test_one_switch_for_all_is_no_topology_and_a_worker_with_no_fabric_gets_its_own(sweep):
    fabric = Fabric()
    for machine, leaf in zip("abcd", "1122", strict=True):
        fabric.plug(machine, leaf)
    for machine in "abcd":
        sweep(fabric, machine)
    assert switches("ab") == []
    assert switches("abcdz") == ["ab", "cd", "z"]


def test_a_sweep_that_fails_keeps_the_last_and_roce_is_not_swept(sweep):
    fabric = rail_optimized(["ab", "cd"], rails=1)
    for machine in "abcd":
        sweep(fabric, machine)
    sweep(fabric, "a", {"mlx5_0/sweep": "ibwarn: [1] mad_rpc_open_port: can't open UMAD port (mlx5_0:1)\n"})
    assert sweep(fabric, "b", {"mlx5_0/ports/1/link_layer": "Ethernet\n"}) == []
    assert switches("abcd") == ["ab", "cd"]
    (slurm_nodes.FABRIC / "d.json").write_text("{")
    assert switches("abcd") == ["ab", "c", "d"]


def test_a_description_cannot_pass_for_a_cable():
    output = 'Ca\t1 "H-0000000000000001"\t\t# "[1] "S-0000000000000009""\n[1](1) \t"S-0000000000000002"[3]\t\t# lid 1\n'
    assert infiniband.parse(output)["H-0000000000000001"] == {"S-0000000000000002"}


def test_a_provider_is_asked_after_a_boot_and_a_worker_that_is_off_keeps_its_place(monkeypatch):
    boots, provider = dict.fromkeys("abcd", 1), Mock()
    monkeypatch.setattr(watches.uptime, "is_on", boots.__contains__)
    monkeypatch.setattr(watches.uptime, "booted", boots.get)
    monkeypatch.setattr(watches.registry, "for_cluster", lambda _: provider)
    watch, cluster = watches.PlacementWatch(), descriptor(nodes="abcd")

    def answer(**leaves):
        provider.switches.reset_mock()
        provider.switches.return_value = {node: ["nn-top", "nn-mid", leaf] for node, leaf in leaves.items()}
        for _ in range(5):
            watch.attend(cluster)
        return provider.switches.call_count

    assert answer(a="nn-1", b="nn-2", c="nn-1", d="nn-2") == 3
    assert switches("abcd") == ["ac", "bd"]
    del boots["a"]
    assert answer() == 0
    boots["b"] = 2
    answer(b="nn-1", c="nn-1", d="nn-2")
    assert switches("abcd") == ["abc", "d"]


def test_other_names_for_the_same_switches_change_nothing_and_the_stack_file_goes_first():
    def conf(paths, stated=()):
        slurm_nodes.PLACEMENT.write_text(json.dumps(paths))
        return topology.conf(list("abc"), dict(stated))

    found = {"a": ["x", "1"], "b": ["x", "1"], "c": ["x", "2"]}
    assert conf(found) == conf({"a": ["y", "7"], "b": ["y", "7"], "c": ["z", "8"]}) != ""
    assert conf(found, {"switches": {}}) == ""
    assert conf(found, {"switches": {"a": ["row", "rack"], "b": ["row"]}}).splitlines() == [
        "SwitchName=tpi-all Switches=row,tpi-only-c",
        "SwitchName=row Switches=rack,tpi-only-b",
        "SwitchName=rack Nodes=a",
        "SwitchName=tpi-only-b Nodes=b",
        "SwitchName=tpi-only-c Nodes=c",
    ]


def test_a_sweep_that_fails_is_tried_again_ever_less_often(monkeypatch):
    outcomes, swept_at = iter([False, False, False, True]), []
    monkeypatch.setattr(infiniband, "_linked_ports", lambda: [("mlx5_0", "1", "H-1")])
    monkeypatch.setattr(infiniband, "publish", lambda _: swept_at.append(minute) or next(outcomes))
    watch = infiniband.FabricWatch("a")
    for minute in range(100):  # noqa: B007
        watch.attend(Mock(discovers_topology=True))
    assert swept_at == [0, 1, 3, 7]
