"""Which image a cluster's nodes get, and which changes of it are refused."""

import pytest

from tpi.components.plugin import slurm_upgrade
from tpi.components.plugin.identity import ClusterIdentity
from tpi.errors import Refused
from tpi.providers.discovery import Found

NODES = {name: {"type": "", "host": ""} for name in ("c-jumphost", "c-0")}
FOR_ONE_STEP = "Give it an `image` of Ubuntu 24.04 first"


def inputs(image="", provider="local", **more):
    software = {"image": image, "driver": ""}
    cluster = {"cluster": "c", "provider": provider, "login": "c-jumphost", "nodes": NODES, "admins": []}
    return cluster | {"software": software} | more


def state(image="", provider="local", **more):
    """As the first release wrote it."""
    made = inputs(image, provider)
    return made | {"installed": dict.fromkeys(NODES, made["software"]), "behind": [], "rollouts": 0} | more


def images(outputs):
    return {node: software["image"] for node, software in outputs["installed"].items()}


class Images:
    """Machines whose images have these systems."""

    def __init__(self, **systems):
        self.systems = systems

    def system_of(self, software, *, may_fetch):
        return self.systems.get(software["image"])


def test_a_new_cluster_gets_debian_13_and_keeps_it():
    made = state() | slurm_upgrade.of_new(inputs())
    assert set(images(made).values()) == {"debian:13"}
    assert ClusterIdentity().foresee(made, inputs())["installed"] == made["installed"]


@pytest.mark.parametrize("image", ["", "debian:12"])
def test_an_earlier_cluster_keeps_debian_12_for_its_new_nodes_too(image):
    grown = inputs(image, nodes=NODES | {"c-1": NODES["c-0"]})
    outputs = ClusterIdentity().foresee(state(), grown)
    assert (images(outputs), outputs["rollouts"]) == ({"c-jumphost": "", "c-0": "", "c-1": ""}, 0)


def test_a_system_that_the_stack_once_asked_for_stays_without_the_key():
    before = state("ubuntu:24.04")
    upgraded = before | ClusterIdentity().foresee(before, inputs("debian:13"))
    assert slurm_upgrade.software(upgraded, inputs())["image"] == "debian:13"
    assert slurm_upgrade.software(slurm_upgrade.of_new(inputs("debian:12")), inputs())["image"] == ""


@pytest.mark.parametrize(
    ("has", "asked", "recorded"),
    [("debian:12", "", ""), ("debian:13", "", "debian:13"), ("debian:12", "debian:13", ""), ("debian:12", "a", "a")],
)
def test_an_adopted_cluster_is_recorded_with_the_system_that_it_has(has, asked, recorded):
    assert set(images(slurm_upgrade.of_adopted(inputs(asked), Found("u", image=has))).values()) == {recorded}


def test_a_preview_refuses_a_step_that_is_too_long_and_a_setting_that_the_next_slurm_lacks():
    with pytest.raises(Refused, match=FOR_ONE_STEP):
        ClusterIdentity().foresee(state(), inputs("docker.io/library/debian:trixie-slim"))
    with pytest.raises(Refused, match=r"slurm.SlurmctldPlugstack: only Slurm 22.05"):
        ClusterIdentity().foresee(state(), inputs("ubuntu:24.04", slurm={"SlurmctldPlugstack": ["x"]}))
    with pytest.raises(Refused, match=r"slurm.SchedulerAuth: only .* and the nodes get Debian 13"):
        slurm_upgrade.of_new(inputs(slurm={"SchedulerAuth": ["x"]}))


@pytest.mark.parametrize(
    ("provider", "old", "new", "refusal"),
    [
        ("local", "", "ubuntu:24.04", None),
        ("local", "ubuntu:24.04", "trixie", None),
        ("local", "", "trixie", FOR_ONE_STEP),
        ("local", "debian:13", "debian:12", "never goes back"),
        ("local", "", "jammy", "jammy has ubuntu 22.04, on which tpi is not tested"),
        ("kubernetes", "bookworm", "r/n:debian-13-0123456789ab", FOR_ONE_STEP),
        ("kubernetes", "gone", "trixie", None),
        ("aws", "", "trixie", None),
        ("aws", "", "bookworm", "never goes back"),
    ],
)
def test_only_a_slurm_that_can_take_over_is_rolled_out(provider, old, new, refusal):
    machines = Images(bookworm="debian 12", trixie="debian 13", jammy="ubuntu 22.04")
    upgrade = slurm_upgrade.Upgrade(state(old, provider), inputs(new, provider), machines, may_fetch=True)
    if refusal:
        with pytest.raises(Refused, match=refusal):
            upgrade.require_possible()
    else:
        upgrade.require_possible()
        assert upgrade.changes_slurm


def test_the_second_step_waits_for_the_workers_that_lack_the_first():
    halfway = state("ubuntu:24.04", behind=["c-0"])
    halfway["installed"]["c-0"] = state()["software"]
    with pytest.raises(Refused, match=r"has yet to reach c-0, which Slurm 24.11 could not serve"):
        slurm_upgrade.Upgrade(halfway, inputs("debian:13"), Images(), may_fetch=True).require_possible()


@pytest.mark.parametrize("image", ["", "debian:12"])
def test_an_earlier_cluster_that_names_debian_12_has_no_node_replaced(image):
    outputs = ClusterIdentity().foresee(state("debian:12"), inputs(image))
    assert (set(images(outputs).values()), outputs["rollouts"]) == ({"debian:12"}, 0)
    assert not slurm_upgrade.Upgrade(state("debian:12"), inputs(image), Images(), may_fetch=True).changes_image


def test_the_system_that_a_cluster_was_made_with_stays_without_the_key():
    made = state("ubuntu:24.04") | slurm_upgrade.of_new(inputs("ubuntu:24.04"))
    assert set(images(ClusterIdentity().foresee(made, inputs())).values()) == {"ubuntu:24.04"}


def test_a_key_that_only_the_next_slurm_has_waits_for_the_workers_that_stay_behind():
    edit = inputs("ubuntu:24.04", slurm={"MaxBatchRequeue": ["3"]})
    halfway = state("ubuntu:24.04", behind=["c-0"])
    halfway["installed"]["c-0"] = state()["software"]
    for before in (state(), halfway):
        upgrade = slurm_upgrade.Upgrade(before, edit, Images(), may_fetch=True)
        upgrade.require_settings_suit([])
        with pytest.raises(Refused, match=r"slurm.MaxBatchRequeue: Slurm 22.05 lacks this, and stays on c-0.*--wait"):
            upgrade.require_settings_suit(["c-0"])


def test_stopped_pods_take_another_image_and_no_other_slurm():
    machines = Images(a="debian 12", b="debian 12", noble="ubuntu 24.04")

    def edit(image):
        upgrade = slurm_upgrade.Upgrade(state("a", "kubernetes"), inputs(image, "kubernetes"), machines, may_fetch=True)
        upgrade.require_possible(login_is_off=True)

    edit("b")
    with pytest.raises(Refused, match=r"is stopped, and Slurm 23.11 has to run"):
        edit("noble")
