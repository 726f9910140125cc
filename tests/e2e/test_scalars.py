"""The numbers that jobs log, in the terminal and in the dashboard."""

import pytest
from playwright.sync_api import expect

from tests.support import browser as support
from tests.support.client import until, write_files

MARKUP = "<img src=x onerror=alert(1)>{b}"
TRAIN = f"""
import json, os
with open("metrics.jsonl", "a") as file:
    for step in range(1, 51):
        row = {{"step": step, "eval_loss": float(os.environ["LR"]) + 1 / step, {MARKUP!r}: step}}
        print(json.dumps(row), file=file)
        print(json.dumps({{"step": step, "accuracy": step / 100}}))
"""


def finished_sweep(ada, project):
    """Gives its id. Its project has an earlier job's results, to which each of its jobs appends."""
    write_files(project, {"train.py": TRAIN, "metrics.jsonl": '{"step": 0, "eval_loss": -1}\n'})
    sweep = ada.push(project, ["python train.py"], gpus=1, sweep={"LR": ["2", "nan", "1"]})
    ada("job", "wait", sweep)
    return sweep


def test_a_sweeps_best_run_is_found_and_plotted(ada, bob, project):
    sweep = finished_sweep(ada, project)
    listed = ada.json("job", "list", "--sweep", sweep, "--sort", "loss:best")
    ranked = [(job["sweep"]["values"]["LR"], job["score"]["best"]) for job in listed]
    assert ranked == [("1", 1.02), ("2", 2.02), ("nan", None)]
    scalars = ada.json("job", "metrics", listed[0]["id"])["scalars"]
    assert [(each["name"], each["last"]) for each in scalars] == [("accuracy", 0.5), ("eval_loss", 1.02), (MARKUP, 50)]
    seen = bob.but(TPI_USER="bob").json("job", "list", "--user", "ada", "--sort", "loss")
    assert {job["score"] for job in seen} == {None}


@pytest.mark.slow
def test_the_dashboard_sorts_a_sweep_and_compares_its_curves(ada, project):
    sweep = finished_sweep(ada, project)
    best, second, _ = (job["id"] for job in ada.json("job", "list", "--sweep", sweep, "--sort", "loss"))
    with support.chromium() as browser, support.dashboard(ada) as address, support.visit(browser, address) as page:
        page.goto(f"/?q={sweep}")
        page.get_by_label("Sort by").fill("loss")
        expect(page.locator("td.column-score")).to_have_text(["1.02", "2.02", "NaN"])
        page.get_by_label("Sort by").fill("reward")
        expect(page.get_by_role("alert")).to_contain_text("They have: accuracy, eval_loss")

        page.goto(f"/jobs/{best}/metrics?compare={second}")
        chart = page.locator(".chart", has_text="eval_loss: 1.02 at step 50").locator(".nicegui-echart")
        series = "e => getElement(e).chart?.getOption().series ?? []"
        drawn = until(lambda: len(found := chart.evaluate(series)) == 2 and found)
        assert [(each["name"], each["data"][-1]) for each in drawn] == [
            (f"{best} LR=1", [50, 1.02]),
            (f"{second} LR=2", [50, 2.02]),
        ]
        expect(page.locator(".chart", has_text=MARKUP)).to_be_visible()
        page.get_by_label("Scalars").fill("acc")
        expect(page.locator(".chart", has_text="at step")).to_have_count(1)
