"""Writes args.py from the stack files' models: `python -m tpi.components.generate_args`."""

import subprocess
import sys
import types
import typing
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from tpi.components import cluster, network, storage
from tpi.components.base import declarations_of
from tpi.components.placeholders import Annotation, is_table, keys_in_text, origin_of, without_constraints
from tpi.formats import providers
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import Model
from tpi.spec.storage import StorageSpec
from tpi.spec.values import Count

FILE = Path(__file__).with_name("args.py")

_HEADER = '''"""The components' arguments: the keys of stack files. `Input` marks each that takes an Output.

Do not edit: `python -m tpi.components.generate_args` writes this from the models in tpi.spec.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Required, TypedDict

from pulumi import Input, Output
'''
_COMPONENTS: dict[str, tuple[type[Model], Collection[str]]] = {
    "GpuClusterArgs": (ClusterSpec, cluster.PLAIN_KEYS),
    "SharedVolumeArgs": (StorageSpec, storage.PLAIN_KEYS),
    "ObjectBucketArgs": (StorageSpec, storage.PLAIN_KEYS),
    "NetworkArgs": (NetworkSpec, network.PLAIN_KEYS),
}


def plain_keys(model: type[Model]) -> list[str]:
    """Every key of this kind of spec that takes no Output."""
    shared = next(keys for its_model, keys in _COMPONENTS.values() if its_model is model)
    return [*shared, *(key for name in providers.NAMES for key in declarations_of(name).plain_keys.get(model, ()))]


def source() -> str:
    """What args.py should hold."""
    classes: dict[str, str] = {}
    for name, (model, _) in _COMPONENTS.items():
        _Writer(classes, plain_keys(model)).table(model, (), name)
    command = [sys.executable, "-m", "ruff", "format", f"--stdin-filename={FILE}"]
    unformatted = "\n".join([_HEADER, *classes.values()])
    return subprocess.run(command, input=unformatted, capture_output=True, text=True, check=True).stdout


class _Writer:
    def __init__(self, classes: dict[str, str], plain: list[str]) -> None:
        self._classes = classes
        self._plain = [tuple(key.split(".")) for key in plain]

    def table(self, model: type[Model], path: tuple[str, ...], name: str) -> str:
        """Add the TypedDict of a model, after those that it uses."""
        lines = [f"class {name}(TypedDict, total=False):"]
        for key, field in model.model_fields.items():
            written = self._type(field.rebuild_annotation(), (*path, key))
            lines.append(f"    {key}: Required[{written}]" if field.is_required() else f"    {key}: {written}")
        self._classes[name] = "\n".join(lines)
        return name

    def _type(self, annotation: Annotation, path: tuple[str, ...]) -> str:
        bare, layers = without_constraints(annotation), list(_layers(annotation))
        is_plain = any(key[: len(path)] == path for key in self._plain)
        none = " | None" if types.NoneType in layers else ""
        if is_table(bare):
            name = self.table(bare, path, f"{bare.__name__.removesuffix('Spec')}Args")
            return f"{name} | Input[str]{none}" if keys_in_text(bare) else name + none
        origin, arguments = origin_of(bare), typing.get_args(bare)
        if origin is Literal:
            choices = f"Literal[{', '.join(map(repr, arguments))}]"
            return choices + none if is_plain else f"{choices} | Output[str]{none}"
        if origin is list:
            written = f"Sequence[{self._type(arguments[0], (*path, '*'))}]"
            if path[-1] == "*":  # A setting of slurm.conf, which is most often one number or word.
                written += " | int"
        elif origin is dict:
            written = f"Mapping[str, {self._type(arguments[1], (*path, '*'))}]"
        elif bare in (int, float) and _takes_units(layers):
            written = f"{bare.__name__} | str"
        else:
            written = bare.__name__
        return written + none if is_plain else f"Input[{written}{none}]"


def _layers(annotation: Annotation) -> Iterator[object]:
    """All that `without_constraints` takes off."""
    if origin_of(annotation) in (Annotated, types.UnionType, typing.Union):
        inner, *others = typing.get_args(annotation)
        yield from others
        yield from _layers(inner)


def _takes_units(layers: list[object]) -> bool:
    """Whether a number may also be written as text, such as "16GB"."""
    return any(isinstance(layer, BeforeValidator) and layer not in _layers(Count) for layer in layers)


if __name__ == "__main__":
    FILE.write_text(source(), encoding="utf-8")
