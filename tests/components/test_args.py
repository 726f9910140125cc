"""The typed arguments and outputs say what the models and the formats do."""

import typing

import pytest

from tpi.components import generate_args, outputs
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.storage_descriptor import Storage


def test_the_arguments_are_up_to_date():
    assert generate_args.FILE.read_text() == generate_args.source(), "Run `python -m tpi.components.generate_args`."


@pytest.mark.parametrize(
    ("output", "record"),
    [(outputs.ClusterDescriptor, Descriptor), (outputs.NodeDescriptor, Node), (outputs.StorageDescriptor, Storage)],
)
def test_a_descriptor_has_its_formats_fields(output, record):
    fields = typing.get_type_hints(record)
    if record is Descriptor:
        fields["nodes"] = list[outputs.NodeDescriptor]
    assert typing.get_type_hints(output) == fields
