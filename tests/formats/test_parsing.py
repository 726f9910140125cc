"""Damage is found where a record is read, and named."""

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import pytest

from tpi.formats import parsing


class Worker(TypedDict):
    rank: int
    note: NotRequired[str | None]


class Job(TypedDict):
    status: Literal["Running", "Failed"]
    workers: list[Worker]
    spans: dict[str, tuple[float, float]]


@dataclass
class Machine:
    name: str
    cpus: int = 1


JOB = {"status": "Running", "workers": [{"rank": 0}, {"rank": 1.0, "note": None}], "spans": {"a": [1, 2.5]}}


def test_a_record_keeps_the_keys_of_a_later_release():
    assert parsing.checked(Job, JOB | {"later": [1]}) == JOB | {"later": [1]}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"status": "Flying"}, "status is none of Running, Failed"),
        ({"workers": [{}]}, "workers.0 lacks rank"),
        ({"workers": [{"rank": True}]}, "workers.0.rank is not a number"),
        ({"workers": [{"rank": 0.5}]}, "workers.0.rank is not a whole number"),
        ({"workers": [{"rank": 0, "note": 7}]}, "workers.0.note is int, not str"),
        ({"workers": {}}, "workers is dict, not list"),
        ({"spans": {"a": [1]}}, "spans.a has 1 items, not 2"),
        ({"spans": {"a": [1, float("nan")]}}, "spans.a.1 is not a number"),
        ({"spans": {"a": [1, 10**400]}}, "spans.a.1 is not a number"),
    ],
)
def test_the_error_names_the_place(change, problem):
    with pytest.raises(parsing.Damaged) as raised:
        parsing.checked(Job, JOB | change, "job.json")
    assert str(raised.value) == f"job.json is damaged: {problem}."


def test_a_dataclass_needs_only_its_fields_without_defaults():
    parsing.require(Machine, {"name": "a"})
    with pytest.raises(parsing.Damaged, match="it lacks name"):
        parsing.require(Machine, {"cpus": 2})


@pytest.mark.parametrize("content", [b"", b'{"status": "Runn', b"\0\0\0", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_file_that_is_not_json_is_damaged_and_a_missing_one_is_not(tmp_path, content):
    path = tmp_path / "job.json"
    assert parsing.read(Job, path) is None
    path.write_bytes(content)
    with pytest.raises(parsing.Damaged, match="it is not JSON"):
        parsing.read(Job, path)
