"""`tpi job metrics` and `tpi job list --sort`, answered by the node's own handlers."""

import json
import math
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from tests.support.records import answer_locally, descriptor
from tests.support.scalars import Jobs, append, lines
from tpi.cli import job as commands
from tpi.errors import BadInput, TpiError
from tpi.formats.wire import NotUnderstood
from tpi.jobs import client, monitoring
from tpi.node.jobs import status
from tpi.node.jobs.records import Record
from tpi.node.jobs.scalars import reading
from tpi.node.rpc.monitoring import HANDLERS

SWEEP = "s-000000000001"
LOSSES = {"0.1": [3, 1, 2], "0.01": [3, 2, 1.5], "10": [3, 0.1, math.nan], "1": [3, 1e30], "0": []}


@pytest.fixture
def handlers():
    return dict(HANDLERS)


@pytest.fixture
def jobs(tmp_path, monkeypatch, handlers):
    made = Jobs(tmp_path, monkeypatch)
    monkeypatch.setattr(client, "cluster_of", lambda _: descriptor())
    monkeypatch.setattr(client, "route_to", lambda cluster: SimpleNamespace(cluster=cluster))
    monkeypatch.setattr(client, "on_cluster", lambda cluster, action: action(None))
    monkeypatch.setattr(client, "_all_jobs", lambda *_: status.describe(Record.all()))
    answer_locally(monkeypatch, handlers)
    return made


@pytest.fixture
def sweep(jobs):
    for rate, losses in LOSSES.items():
        rows = (
            {"step": step, "eval_loss": loss, "train_loss": step, "accuracy": 1 / loss, "d_x": 1, "g_x": float(rate)}
            for step, loss in enumerate(losses)
        )
        jobs.new({"metrics.jsonl": lines(*rows)}, sweep={"id": SWEEP, "values": {"LR": rate}})


def tpi(*arguments):
    return CliRunner().invoke(commands.app, arguments, catch_exceptions=False, env={"COLUMNS": "82"})


def rates(sort):
    return " ".join(job["sweep"]["values"]["LR"] for job in client.list_jobs(sweep=SWEEP, sort=sort))


@pytest.mark.parametrize(
    ("sort", "order"),
    [
        ("loss", "0.01 0.1 1 10 0"),
        (" Loss : BEST ", "0.1 0.01 1 10 0"),
        ("loss:high", "1 0.1 0.01 10 0"),
        ("acc", "0.01 0.1 1 10 0"),
        ("accuracy:best:low", "1 0.01 0.1 10 0"),
        ("g_x", "0.01 0.1 1 10 0"),
    ],
)
def test_the_best_comes_first_and_what_diverged_or_logged_nothing_last(sweep, sort, order):
    assert rates(sort) == order


def test_a_sweeps_table_has_the_values_and_says_how_it_is_sorted(sweep):
    done = tpi("list", "--sweep", SWEEP, "--sort", "loss")
    assert [row.split()[2:5] + row.split()[6:] for row in done.stdout.splitlines()] == [
        ["LAST", "BEST", "STEP", "LR"],
        ["1.5", "1.5", "2", "0.01"],
        ["2", "1", "2", "0.1"],
        ["1e+30", "3", "1", "1"],
        ["NaN", "0.1", "2", "10"],
        ["-", "-", "-", "0"],
    ]
    assert done.stderr == "Sorted by the last value of eval_loss, the lowest first.\n"
    listed = json.loads(tpi("list", "--sort", "loss", "--json").stdout, parse_constant=pytest.fail)
    assert [job["score"] and job["score"]["last"] for job in listed] == [1.5, 2, 1e30, None, None]


def test_a_job_that_has_not_reached_its_validation_is_not_the_best(jobs):
    for rate, losses in {"9": {"train": 7}, "2": {"train": 1, "val": 3}, "1": {"train": 2, "val": 2}}.items():
        files = {f"{split}.jsonl": lines({"step": 1, "loss": loss}) for split, loss in losses.items()}
        state = jobs.new(files, sweep={"id": SWEEP, "values": {"LR": rate}}).attempts()[0].state_file
        if "val" not in losses:
            state.write_text(state.read_text().replace("Completed", "Error"))
    assert rates("loss") == "1 2 9"


def test_jobs_that_name_the_scalar_otherwise_are_not_put_last_in_silence(jobs):
    jobs.new({"a.jsonl": lines({"step": 1, "loss": 5})})
    other = jobs.new({"a.jsonl": lines({"step": 1, "val_loss": 1})}).id
    assert f"Not ranked, for having val_loss in place of loss: {other}." in tpi("list", "--sort", "loss").stderr


def test_jobs_that_take_several_requests_are_all_sorted(sweep, monkeypatch):
    monkeypatch.setattr(reading, "SECONDS", 0)
    assert rates("loss") == "0.01 0.1 1 10 0"


@pytest.mark.parametrize(
    ("sort", "message"),
    [
        ("x", "it could be d_x, g_x. Name one."),
        ("acuracy", "Did you mean 'accuracy'? They have: accuracy, eval_loss, train_loss, d_x, g_x."),
        ("loss:desc", "After a name may come :low, :high, :last and :best."),
        (":best", "expected a scalar's name"),
        ("loss:low:high", "expected a scalar's name"),
    ],
)
def test_a_name_that_fits_no_one_scalar_gets_the_choices(sweep, sort, message):
    with pytest.raises(BadInput) as refusal:
        rates(sort)
    assert message in str(refusal.value)


def test_jobs_with_no_scalars_yet_are_still_listed(jobs):
    job = jobs.new().id
    done = tpi("list", "--sort", "loss")
    assert (job in done.stdout, "None of these jobs has logged a scalar" in done.stderr) == (True, True)


def test_a_cluster_that_has_not_been_updated_says_so(jobs, handlers):
    def not_understood(*_):
        raise NotUnderstood("Old.")

    handlers["scalars"] = not_understood
    handlers["metrics"] = lambda request, wire: HANDLERS["metrics"](request | {"scalars": False}, wire)
    assert "An operator updates it with `pulumi up`." in tpi("metrics", jobs.new().id).stderr
    with pytest.raises(TpiError, match="An operator updates it with `pulumi up`"):
        client.list_jobs(sort="loss")


def test_plots_and_json(jobs):
    rows = ({"step": step, "loss": loss, "\x1b[2J\n": 1} for step, loss in enumerate([9, 5, math.nan, 3, 1]))
    job = jobs.new({"a.jsonl": lines(*rows)}).id
    assert tpi("metrics", job).stdout.splitlines() == [
        "Scalars                                   LAST         MIN         MAX        STEP",
        "  loss                ██▄▄   ▂▂▁▁▁           1           1           9           4",
        "  \\x1b[2J\\n           ▁▁▁▁▁▁▁▁▁▁▁▁           1           1           1           4",
    ]
    assert len(tpi("metrics", job, "--only", "LOSS").stdout.splitlines()) == 7
    (loss,) = json.loads(tpi("metrics", job, "--json", "--only", "loss").stdout)["scalars"]
    assert (loss["values"], loss["file"]) == ([9, 5, None, 3, 1], "a.jsonl")
    with pytest.raises(BadInput, match="Or of its scalars: loss, "):
        tpi("metrics", job, "--only", "reward")


@pytest.fixture
def statuses(monkeypatch):
    """Jobs have the first of these."""
    left = ["Running"]

    def describe(records, describe=status.describe):
        return [job | {"status": left[0]} for job in describe(records)]

    monkeypatch.setattr(status, "describe", describe)
    return left


def test_following_gives_each_value_once(jobs, statuses, monkeypatch):
    record = jobs.new({"a.jsonl": lines({"step": 1, "loss": 5, "lr": 1})})
    writes = [[(2, 4), (3, 3)], [], [(2, 9)], [(3, 8)]]

    def go_on(_):
        append(record.work / "a.jsonl", lines(*({"step": step, "loss": loss} for step, loss in writes.pop(0))))
        statuses[0] = "Running" if writes else "Completed"

    monkeypatch.setattr(monitoring.time, "sleep", go_on)
    followed = map(json.loads, tpi("metrics", record.id, "--follow", "--json", "--only", "loss").stdout.splitlines())
    assert [(each["step"], each["value"]) for each in followed] == [(1, 5), (2, 4), (3, 3), (2, 9), (3, 8)]


def test_prometheus_gets_the_last_values_under_any_name(jobs, statuses):
    job = jobs.new({"a.jsonl": lines({"step": 1, 'a"} 1\n\\': 0.5, "loss": math.nan})}).id
    (family,) = text_string_to_metric_families(tpi("metrics", job, "--prometheus").stdout)
    assert {each.labels["name"]: str(each.value) for each in family.samples} == {"loss": "nan", 'a"} 1\n\\': "0.5"}
