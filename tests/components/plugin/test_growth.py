from dataclasses import replace

import pytest

from tests.support.records import descriptor
from tpi.components.plugin import growth
from tpi.components.plugin.configuration import ClusterConfig
from tpi.formats.descriptor import Node

LOGIN, FIRST, SECOND, NEW = (Node(name, name, 22, "k", worker=name != "j", gpus=8) for name in "jabc")


def inputs(*nodes, slurm=(), configured=(), **fields):
    cluster = descriptor(nodes=nodes, **fields).to_json()
    return {
        "descriptor": cluster,
        "slurm": dict(slurm),
        "configured": {node.name: "1" for node in nodes} | dict(configured),
    }


STATE = inputs(LOGIN, FIRST, SECOND) | {"applied": "yes"}


@pytest.mark.parametrize(
    ("now", "left_alone"),
    [
        (inputs(LOGIN, FIRST, SECOND, NEW, price_per_hour=3.0), "ab"),
        (inputs(LOGIN, FIRST), "a"),
        (inputs(LOGIN, FIRST, replace(SECOND, ip="10.0.0.9")), "a"),
        (inputs(LOGIN, FIRST, SECOND, configured={"a": "2"}), "b"),
        (inputs(LOGIN, FIRST, SECOND, configured={"j": "2"}), ""),
        (inputs(LOGIN, FIRST, SECOND, replace(NEW, gpus=0)), ""),
        (inputs(LOGIN, FIRST, SECOND, NEW, slurm={"KillWait": ["9"]}), ""),
        (inputs(LOGIN, FIRST, SECOND, NEW, scheduling={"preemption": 30}), ""),
    ],
)
def test_a_worker_is_left_alone_if_only_others_come_go_or_change(now, left_alone):
    assert growth.bystanders(STATE, now) == set(left_alone)


@pytest.mark.parametrize("state", [{}, STATE | {"applied": ""}, STATE | {"drift": ["a: slurmd is stopped"]}])
def test_none_is_after_an_update_that_failed_or_drift(state):
    assert growth.bystanders(state, inputs(LOGIN, FIRST, SECOND, NEW)) == set()


def test_a_worker_that_was_missed_is_the_only_one_to_be_visited_again():
    state = STATE | {"applied": "", "missed": {"b": "dead"}, "has_the_rest": True}
    assert growth.bystanders(state, inputs(LOGIN, FIRST, SECOND, NEW)) == {"a"}
    assert growth.bystanders(state | ClusterConfig.after_failure, inputs(LOGIN, FIRST, SECOND, NEW)) == set()
