"""A job's settings as a form's fields, and back."""

import pytest

from tpi.dashboard import form
from tpi.errors import BadInput
from tpi.jobs import template
from tpi.spec.job import load_job


def test_every_template_comes_through_the_form_unchanged():
    specs = [load_job(template.find(each["id"])) for each in template.list_templates()]
    specs.append(specs[0].overridden({"commands": ["if true; then\n  ls\nfi"], "env": {"A": " 'b'\nc"}}))
    for spec in specs:
        assert form.spec_of(form.fields_of(spec.settings()), spec.settings()) == spec
    fields = form.fields_of(settings := specs[-1].settings())
    edited = form.spec_of(fields | {"commands": f"pwd\n{fields['commands']}", "env": f"{fields['env']}\nB=1"}, settings)
    assert (edited.commands, edited.env) == (["pwd", *specs[-1].commands], specs[-1].env | {"B": "1"})


def test_the_form_takes_what_people_type():
    typed = {
        "commands": "ls\r\n\n python a.py \\\n  --b\n",
        "env": 'export A="x y"\nB = c=d',
        "gpus": " 0 ",
        "nodes": "2-4",
    }
    spec = form.spec_of(form.fields_of({}) | typed | {"memory": "64 gb", "retries": ""}, {"retries": 3})
    assert (spec.commands, spec.env) == (["ls", "python a.py \\\n  --b"], {"A": "x y", "B": "c=d"})
    assert (spec.gpus, spec.nodes, spec.memory, spec.retries) == (0, "2-4", 65536, 0)
    for field, value, message in [
        ("env", "A", "entry 1 is not NAME=value"),
        ("gpus", "many", "gpus"),
        ("volumes", ["x"], "volumes"),
    ]:
        with pytest.raises(BadInput, match=message):
            form.spec_of(form.fields_of({}) | {field: value}, {})
