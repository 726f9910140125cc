"""Whatever people type is read, or refused with a message. A parser that hangs meets the suite's timeout."""

import contextlib
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import REPOSITORY
from tests.support.fuzz import VALUES, mutated, out_of
from tpi import text
from tpi.durations import seconds
from tpi.errors import BadInput
from tpi.node.jobs import patterns
from tpi.spec import job_parts, values
from tpi.spec.job import JobSpec, load_job
from tpi.spec.policy import Policy
from tpi.spec.reading import decode, validate
from tpi.spec.stack_file import MODELS, parse_spec

JOBS = [path.read_bytes() for path in sorted(REPOSITORY.glob("examples/*/*.toml"))]
STACKS = [path.read_bytes() for path in sorted(REPOSITORY.glob("examples/**/Pulumi.*.yaml"))]
AMOUNTS = out_of(
    *"0179.,:- $e+_\n\u0663", "00", "999999999", "inf", "nan", "Gi", "MB", "t", "d", "h", "min", "s", "usd"
)


def job(source):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(source)
        return load_job(Path(file.name))


def stack(source):
    return parse_spec(decode(source, Path("stack")), Path("stack"))


@pytest.mark.parametrize("read", [seconds, values.mebibytes, values.dollars, lambda v: job_parts.node_range(v)[0]])
@given(AMOUNTS | VALUES)
def test_an_amount_is_a_finite_number_or_refused_with_an_example(read, value):
    try:
        amount = read(value)
    except ValueError as error:
        amount = None if re.match("expected .* such as", str(error)) else -1
    assert amount is None or 0 <= amount < 1 << 53


@given(st.integers(1, 365 * 86_400), st.integers(1, 10**9 - 1))
def test_what_is_written_reads_back(time, size):
    spec = JobSpec(commands=["x"], time_limit=text.duration(time), memory=f"{size}MB")
    assert (spec.time_limit, spec.memory) == (time, size)
    assert JobSpec(**spec.settings()) == spec


@given(st.lists(out_of(*"*?[]!^-\\/ #:a\né\udcff", "**", "[:alpha:]"), max_size=3), out_of(*"ab/]-é\n"), st.booleans())
def test_any_pattern_decides_about_any_path(lines, path, is_folder):
    rules = patterns.parse(lines)
    assert patterns.last_match(rules, path, is_folder) in (None, *rules)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [("*a" * 200 + "b", "a" * 255), ("**/a/" * 100 + "b", "a/" * 1000 + "c"), ("[" * 60_000, "["), ("[a]" * 9000, "a")],
    ids=["stars", "double stars", "open sets", "sets"],
)
def test_no_pattern_takes_exponential_time(pattern, path):
    assert patterns.last_match(patterns.parse([pattern]), path, False) is None


@pytest.mark.parametrize(("read", "samples"), [(job, JOBS), (stack, STACKS)])
@given(st.data())
def test_a_damaged_file_is_read_or_refused(read, samples, data):
    source = data.draw(st.sampled_from(samples).flatmap(mutated))
    with contextlib.suppress(BadInput):
        assert read(source).format == 1


@pytest.mark.parametrize("model", [JobSpec, Policy, *MODELS.values()])
@given(st.data())
def test_any_value_of_any_key_is_read_or_refused(model, data):
    least = {"instance_type": "1xH100", "size_gb": 1, "commands": "x", "aws": {"region": "us-east-1"}}
    first = next((key for key in ("commands", *least) if key in model.model_fields), None)
    table = data.draw(st.dictionaries(st.sampled_from(sorted(model.model_fields)), VALUES | AMOUNTS, max_size=2))
    with contextlib.suppress(BadInput):
        assert validate(model, ({first: least[first]} if first else {}) | table, "file").format == 1


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(15))
EXCESSES = {
    "size": (job, "#" * (1 << 20) + "\n", "larger than 1.0 MiB"),
    "lists": (job, "env = " + "[" * 5000 + "]" * 5000, "nested more than 20 deep"),
    "few lists": (job, "env = " + "[" * 21 + "]" * 21, "nested more than 20 deep"),
    "dotted key": (job, "a." * 400_000 + "a = 1", "nested more than 20 deep"),
    "table's name": (job, "[" + '"a" . ' * 100_000 + "a]", "nested more than 20 deep"),
    "values": (job, "tags = [" + "1," * 400_000 + "]", "more than 20,000"),
    "patterns": (job, "ignore = [" + "'a'," * 1001 + "]", "at most 1,000 patterns"),
    "digits": (job, "gpus = " + "9" * 100_000, "not valid TOML"),
    "hexadecimal": (job, "title = 0x" + "f" * 100_000, "too large"),
    "sweep": (job, "[sweep]\n" + "".join(f"A{n} = [1, 2]\n" for n in range(99)), "the most is 1,000"),
    "aliases": (stack, ALIASES + "config: {tpi:cluster: {name: *a15}}", "more than 20,000"),
    "loop": (stack, "config: {tpi:cluster: &a {name: [*a]}}", "name|nested"),
    "brackets": (stack, "config: " + "[" * 19_000, "nested more than 20 deep"),
    "dashes": (stack, "- " * 400_000, "more than 20,000"),
    "nodes": (stack, "config:\n  tpi:cluster: {instance_type: 1xH100, nodes: 513}", "512"),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_input_past_a_limit_is_refused_in_a_few_words(excess):
    read, source, message = EXCESSES[excess]
    with pytest.raises(BadInput, match=message) as refusal:
        read(source.encode())
    assert len(str(refusal.value)) < 400
