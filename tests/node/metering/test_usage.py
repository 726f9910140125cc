import calendar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpi.formats import layout
from tpi.formats.descriptor import Node
from tpi.node.metering import uptime, usage


def run(nodes, started, ended, share=1.0):
    return {"nodes": nodes, "started": started, "ended": ended, "share": share}


def test_a_job_pays_its_share_at_the_price_of_each_second():
    spans = {"a": [[0, 1800, 10], [1800, 7200, 20]], "b": [[0, 900, 10], [2700, 7200, 10]]}
    runs = [run(["a", "b"], 0, 3600, 0.5), run(["a"], 3600, 3601), run(["gone"], 0, 10)]
    assert usage.amounts_by_run({"spans": spans, "runs": runs}) == [(2700, 10), (1, 20 / 3600), (0, 0)]
    assert usage.amounts_by_run({"spans": spans, "runs": runs}, since=2700)[0] == (900, 3.75)
    assert usage.total(spans) == (12_600, 50)


def test_an_unknown_price_is_never_nothing():
    assert usage.total({"a": [[0, 10, 5], [10, 20, None]]}) == (20, None)


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 50), st.sampled_from([0.125, 0.5, 1])), max_size=8))
def test_jobs_never_cost_more_than_their_node(jobs):
    runs = [run(["a"], start, start + length, share) for start, length, share in jobs]
    amounts = usage.amounts_by_run({"spans": {"a": [[10, 60, 3600], [70, 120, 3600]]}, "runs": runs})
    seconds = [*range(10, 60), *range(70, 120)]
    used = sum(min(1, sum(r["share"] for r in runs if r["started"] <= at < r["ended"])) for at in seconds)
    assert sum(amount.dollars for amount in amounts) == pytest.approx(used)


def test_the_meter_counts_each_boot_once_and_stops_at_a_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPTIME", tmp_path)

    def at(now):
        monkeypatch.setattr("time.time", lambda: now)
        return list(map(list, uptime.spans(now).get("a", ())))

    for now, booted, price, on in ((110, 100, 5, False), (120, 100, 5, True), (160, 100, 7, True)):
        at(now)
        uptime.Meter("a", booted).note(price, on=on)  # Each time as a service that was restarted.
    assert at(170) == [[100, 160, 5], [160, 170, 7]]
    assert at(1000) == [[100, 160, 5], [160, 160, 7]]
    uptime.Meter("a", 990).note(7, on=False)
    assert at(1010)[2:] == [[990, 1000, 7]]


def test_a_monthly_budget_starts_again_on_the_first():
    assert usage.period_start("month", calendar.timegm((2026, 12, 25, 9, 0, 0))) == calendar.timegm(
        (2026, 12, 1, 0, 0, 0)
    )


def test_one_nodes_damaged_meter_is_logged_and_hides_no_other(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(layout, "UPTIME", tmp_path)
    (tmp_path / "a.json").write_text('{"format": 1, "on": false, "spans": [[1, "2", 3]]}')
    (tmp_path / "b.json").write_text('{"format": 1, "on": false, "spans": [[1, 2, null]]}')
    assert uptime.spans(9) == {"b": [[1, 2, None]]}
    assert "a.json is damaged: spans.0.1 is not a number" in caplog.text


@pytest.mark.parametrize(
    ("gpus", "cpus", "names", "dollars"),
    [
        (2, 2, ["big", "small"], 64 / 8 + 2),  # One GPU of each.
        (9, 196, ["big", "small"], 64 + 2),
        (0, 224, ["big", "cpu"], 64 + 1),
        (0, 32, ["big", "cpu"], 64 * 16 / 192 + 1 / 2),
        (4, 32, ["big", "cpu"], 64 / 2 + 1 / 2),
    ],
)
def test_a_job_across_groups_pays_for_its_part_of_each_node(gpus, cpus, names, dollars):
    sizes, prices = {"big": (192, 8), "small": (4, 1), "cpu": (32, 0)}, {"big": 64, "small": 2, "cpu": 1}
    share = usage._share(gpus, cpus, [Node(n, "", 22, "", cpus=sizes[n][0], gpus=sizes[n][1]) for n in names])
    reading = {
        "spans": {name: [[0, 3600, price]] for name, price in prices.items()},
        "runs": [run(names, 0, 3600, share.of_all) | {"shares": share.by_node}],
    }
    assert usage.amounts_by_run(reading)[0].dollars == pytest.approx(dollars)


def test_a_machine_that_moves_leaves_its_past_with_its_earlier_group(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPTIME", tmp_path)
    for now, booted, group in ((110, 100, "base"), (120, 100, "big"), (130, 100, "big"), (210, 200, "base")):
        monkeypatch.setattr("time.time", lambda now=now: now)
        uptime.Meter("a", booted).note(5, on=False, group=group)
    reading = {"jumphosts": [], "spans": uptime.spans(300), "groups": uptime.groups(), "moves": uptime.moves()}
    assert {name: usage.total(spans).seconds for name, spans in usage.by_group(reading).items()} == {
        "base": 30,
        "big": 10,
    }
