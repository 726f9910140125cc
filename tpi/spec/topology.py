"""The `topology` of a stack file: each switch or rack, with the workers or the other switches that are under it."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tpi import text
from tpi.errors import BadInput
from tpi.spec.values import Text, listed, off_as_none

MAX_LEVELS = 8
_MAX_NAMES = 10_000
_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,62}"
_RANGE = r"\d{1,6}(?:-\d{1,6})?"
_MEMBER = re.compile(rf"({_NAME})(?:\[({_RANGE}(?:,{_RANGE})*)\])?", re.ASCII)


def _switch(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError(
            "a switch's name has up to 63 letters, digits, dashes and underscores, and starts with a letter."
        )
    if name.lower().startswith("tpi-"):
        raise ValueError("names that start with tpi- are tpi's own. Choose another.")
    return name


def expand(member: str) -> list[str]:
    """The names in an entry such as train-[0-3,7], or in several with commas between them, as Slurm prints them."""
    names: list[str] = []
    for part in re.split(r"\s*,\s*(?![^\[]*\])", member.strip()):
        if not (match := _MEMBER.fullmatch(part)):
            raise ValueError("expected the name of a worker or a switch, or a range of them such as train-[0-3,7].")
        if not match[2]:
            names.append(match[1])
            continue
        for first, _, last in (span.partition("-") for span in match[2].split(",")):
            numbers = range(int(first), int(last or first) + 1)
            if not numbers:
                raise ValueError(f"the range {first}-{last} runs backwards.")
            if len(names) + len(numbers) > _MAX_NAMES:
                raise ValueError("this names more than any cluster has.")
            names += [f"{match[1]}{number:0{len(first)}}" for number in numbers]
    return names


def _member(member: str) -> str:
    expand(member)
    return member


def _off_as_empty(value: object) -> object:
    return {} if value is not None and off_as_none(value) is None else value


_Members = Annotated[list[Annotated[Text, AfterValidator(_member)]], BeforeValidator(listed), Field(min_length=1)]
# None has tpi look for one, and an empty table keeps it from that.
Switches = Annotated[dict[Annotated[str, AfterValidator(_switch)], _Members] | None, BeforeValidator(_off_as_empty)]


def paths(switches: Mapping[str, Sequence[str]], workers: Sequence[str]) -> dict[str, list[str]]:
    """For each worker that is listed, its switches from the top down. Raises BadInput unless they form a tree."""
    known, parents = {*workers, *switches}, dict[str, str]()
    for switch, members in switches.items():
        if switch in workers:
            raise BadInput(f"topology.{switch}: this is the name of a worker. Give the switch another.")
        for name in (name for member in members for name in expand(member)):
            if name not in known:
                raise BadInput(f"topology.{switch}: {_unknown(name, switches, workers)}")
            if name in parents:
                where = "twice" if parents[name] == switch else f"under '{parents[name]}' too"
                raise BadInput(f"topology.{switch}: '{name}' is listed {where}. Each can be in one place only.")
            parents[name] = switch
    above = {name: _above(name, parents) for name in (*switches, *workers)}
    return {worker: above[worker] for worker in workers if above[worker]}


def _unknown(name: str, switches: Mapping[str, object], workers: Sequence[str]) -> str:
    # The worker with the next number is no likely meaning.
    hint = text.suggest(name, [each for each in (*switches, *workers) if _stem(each) != _stem(name)])
    advice = hint or f" Take it out. The workers are {text.some(workers)}."
    return f"'{name}' is no worker or switch of this cluster.{advice}"


def _stem(name: str) -> str:
    return name.rstrip("0123456789")


def _above(name: str, parents: Mapping[str, str]) -> list[str]:
    path = [name]
    while parent := parents.get(path[0]):
        if parent in path:
            raise BadInput(f"topology.{parent}: this switch is under itself. Take it out of '{parents[parent]}'.")
        if len(path) > MAX_LEVELS:
            raise BadInput(f"topology.{parent}: there are more than {MAX_LEVELS} levels under this switch.")
        path.insert(0, parent)
    return path[:-1]
