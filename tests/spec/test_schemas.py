"""The JSON Schemas that tpi ships."""

import json
import re
import tomllib

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support.client import REPOSITORY
from tpi.spec import schemas


def blocks(language):
    pages = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]


@pytest.mark.parametrize("kind", schemas.KINDS)
def test_the_shipped_schemas_are_those_of_the_models(kind):
    assert json.loads((REPOSITORY / f"schemas/{kind}.json").read_text()) == schemas.schema_for(kind), (
        "Run `make schemas`."
    )
    jsonschema.Draft202012Validator.check_schema(schemas.schema_for(kind))


def test_the_schemas_take_every_example():
    stacks = [path.read_text() for path in REPOSITORY.glob("examples/**/Pulumi.*.yaml")]
    stacks += [block for block in blocks("yaml") if "tpi:" in block and "instance_type" in block]
    jobs = [path.read_text() for path in (*REPOSITORY.glob("examples/*/*.toml"), *REPOSITORY.glob("tpi/jobs/*/*.toml"))]
    policies = [block for block in blocks("yaml") if block.startswith("# policy.yaml")]
    assert min(len(stacks), len(jobs), 10 * len(policies)) >= 10
    for kind, load, texts in (
        ("stack", YAML(typ="safe").load, stacks),
        ("job", tomllib.loads, jobs + blocks("toml")),
        ("policy", YAML(typ="safe").load, policies),
    ):
        validator = jsonschema.Draft202012Validator(schemas.schema_for(kind))
        for source in texts:
            validator.validate(load(source))


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("job", {"comands": ["x"]}),
        ("job", {"commands": "x", "priority": 7}),
        ("job", {"commands": "x", "time_limit": 30}),
        ("job", {"commands": "x", "gpus": -1}),
        ("stack", {"config": {"tpi:cluster": {"nodes": 2}}}),
        ("stack", {"config": {"tpi:cluster": {"instance_type": "1xH100", "nodes": 0}}}),
        ("stack", {"config": {"tpi:cluster": {"instance_type": "1xH100"}, "tpi:storage": {}}}),
        ("policy", {"exempt": {"a": "everything"}}),
    ],
)
def test_the_schemas_refuse(kind, data):
    assert not jsonschema.Draft202012Validator(schemas.schema_for(kind)).is_valid(data)
