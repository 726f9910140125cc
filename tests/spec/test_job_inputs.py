"""`inputs`, as people write it."""

import pytest

from tests.support.client import write_files
from tpi.errors import BadInput
from tpi.jobs import inputs
from tpi.jobs.walk import Walk
from tpi.spec.job import JobSpec, load_job

J, S = "j-4k7q2m9xw3ab", "s-4k7q2m9xw3ab"


def load(tmp_path, line):
    return load_job(write_files(tmp_path, {"job.toml": f'commands = ["x"]\n{line}\n'}) / "job.toml")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f'inputs = {{ pretrained = "{J}", "data/tokens" = "{S}/a" }}', {"pretrained": J, "data/tokens": f"{S}/a"}),
        (f'[inputs]\n"./data//a/" = " {J}/./out/ "', {"data/a": f"{J}/out"}),
        (f'[inputs]\nmodel.pt = "{J}:out/best.pt"', {"model.pt": f"{J}/out/best.pt"}),
        (f'inputs = {{ "{J}/out" = "pretrained" }}', {"pretrained": f"{J}/out"}),
        (f'inputs = ["a = {J}/", "lr=0.1={J}/lr=0.1"]', {"a": J, "lr=0.1": f"{J}/lr=0.1"}),
        (f'inputs = "{J}/runs/lr=0.1/"', {"runs/lr=0.1": f"{J}/runs/lr=0.1"}),
        ("inputs = []", {}),
    ],
)
def test_each_form_becomes_a_table_that_reads_back_as_it_is(tmp_path, line, expected):
    spec = load(tmp_path, line)
    assert spec.inputs == JobSpec(**spec.settings()).inputs == expected


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (f'{{ "../a" = "{J}" }}', "outside the job's folder"),
        (f'{{ "/data" = "{J}" }}', "outside the job's folder"),
        (f'{{ "~/data" = "{J}" }}', "outside the job's folder"),
        (f'{{ "." = "{J}" }}', "a path of its own"),
        (f'{{ "data\\tokens" = "{J}" }}', "forward slashes"),
        (f'{{ {"a" * 256} = "{J}" }}', "too long"),
        (f'{{ a = "{J}/../j-000000000000" }}', "leads out of the outputs"),
        ('{ a = "s3://bucket/a" }', "names no job or sweep"),
        (f'{{ a = ["{J}"] }}', "one job for each path"),
        (f'["{J}"]', f"such as pretrained={J}"),
        (f'["{J}:data"]', "expected PATH=ID"),
        (f'["a={J}", "a/={S}"]', "two inputs"),
        (f'["a={J}", "a/b={S}"]', "'a/b' is inside 'a'"),
    ],
)
def test_what_is_wrong_is_said_with_its_line(tmp_path, value, said):
    with pytest.raises(BadInput, match=r"job\.toml:2: inputs = ") as raised:
        load(tmp_path, f"inputs = {value}")
    assert said in str(raised.value)


def test_flags_add_inputs_and_replace_those_of_the_same_path():
    spec = JobSpec(inputs={"a": J, "b": J})
    assert spec.overridden({"inputs": [f"b/={S}", f"c={J}/x"]}).inputs == {"a": J, "b": S, "c": f"{J}/x"}
    assert spec.overridden({"after": []}).inputs == spec.inputs
    with pytest.raises(BadInput, match="--input: 'b': expected PATH=ID"):
        spec.overridden({"inputs": ["b"]})


def test_a_push_leaves_out_just_the_paths_of_its_inputs(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a [1]*/old.pt", "a 1/kept", "src/b", "b"], ""))
    spec = JobSpec(ignore=["!b"], inputs={"a [1]*": J, "b": J})
    assert [path for path, _ in Walk(tmp_path, inputs.ignored(spec))] == ["a 1", "a 1/kept", "src", "src/b"]
