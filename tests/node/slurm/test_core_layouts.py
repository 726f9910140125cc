import json

import pytest

from tpi.deploys import slurm_conf
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node
from tpi.node import slurm
from tpi.node.slurm import core_layouts, nodes

PLAIN = {"CPUs": "8"}
FOUND = PLAIN | {"Sockets": "2", "CoresPerSocket": "2", "ThreadsPerCore": "2"}


@pytest.fixture(autouse=True)
def found(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "CORES", tmp_path)
    cores = {"layout": {"sockets": 2, "cores": 2, "threads": 2}, "near_gpus": ["0-1", "2-3"]}
    (tmp_path / "a-0.json").write_text(json.dumps(cores))


@pytest.mark.parametrize(
    ("earlier", "may_change", "expected"),
    [({}, [], FOUND), ({"CPUs": "4"}, [], FOUND), (PLAIN, [], PLAIN), (PLAIN, ["a-0"], FOUND), (FOUND, [], FOUND)],
    ids=["new", "another machine", "busy", "idle", "known"],
)
def test_a_node_that_slurm_has_keeps_its_layout_until_it_may_change(earlier, may_change, expected):
    assert core_layouts.described({"a-0": PLAIN}, {"a-0": earlier}, may_change) == {"a-0": expected}
    assert core_layouts.outdated({"a-0": PLAIN}, {"a-0": earlier}) == ({"a-0"} if earlier == PLAIN else set())


def test_what_is_stale_or_damaged_changes_nothing(tmp_path):
    (tmp_path / "a-1.json").write_text("{")
    wanted = {"a-0": {"CPUs": "16"}, "a-1": PLAIN}
    assert core_layouts.described(wanted, {"a-1": FOUND}, wanted) == wanted | {"a-1": FOUND}


def test_a_job_that_has_ended_is_in_the_way_until_slurm_forgets_it(monkeypatch):
    jobs = [slurm.Queued("1", 0, "", "COMPLETED", "a-[0-1]", "", ""), slurm.Queued("2", 0, "", "PENDING", "", "", "")]
    monkeypatch.setattr(slurm, "queue", lambda: jobs)
    assert core_layouts.without_jobs({"a-1", "a-2"}) == {"a-2"}


def test_gpus_name_cores_only_of_the_layout_that_slurm_goes_by():
    node = Node("a-0", "a", 22, "", cpus=8, gpus=2, gpu_model="MI300X", hardware={"gpu_vendor": "amd"})
    workers = slurm_conf.workers(Descriptor("a", "", "ssh", [node]), {})
    line = "NodeName=a-0 Name=gpu Type=mi300x File=/dev/tpi-gpu{} Flags=amd_gpu_env\n".format
    assert core_layouts.gres_lines(workers, {"a-0": PLAIN}) == line("[0-1]")
    assert core_layouts.gres_lines(workers, {"a-0": FOUND}) == line("0 Cores=0-1") + line("1 Cores=2-3")


@pytest.mark.parametrize(("share", "cpus", "expected"), [(13, 104, 12), (24, 192, 24), (5, 5, 5), (1, 2, 1)])
def test_every_gpus_share_fits_in_whole_cores(share, cpus, expected):
    assert core_layouts.in_whole_cores(share, cpus) == expected


def test_only_idle_nodes_are_drained_for_a_new_layout_and_a_drain_that_was_left_ends(monkeypatch):
    def node(flags, reason=""):
        return nodes.Details(set(flags.split()), 0, reason)

    found = {"idle": node("IDLE"), "busy": node("MIXED"), "down": node("DOWN", "a fan")}
    found |= {"held": node("IDLE DRAIN", "a fan"), "left": node("IDLE DRAIN", core_layouts.REASON)}
    before = dict(found)

    def update(names, state, reason=""):
        changed = node("IDLE DRAIN", reason.removeprefix("Reason=")) if state == "State=DRAIN" else node("IDLE")
        found.update(dict.fromkeys(names, changed))

    monkeypatch.setattr(nodes, "details", lambda: found)
    monkeypatch.setattr(core_layouts.slurm, "update_nodes", update)
    monkeypatch.setattr(core_layouts, "without_jobs", lambda names: names - {"busy"})
    with core_layouts.kept_idle({"idle", "busy", "down", "held"}) as idle:
        assert idle == {"idle", "held"}
        assert found == before | {"idle": before["left"]}
    assert found == before | {"left": before["idle"]}
