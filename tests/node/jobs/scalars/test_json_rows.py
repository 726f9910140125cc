import math

import pytest

from tests.support.client import write_files
from tests.support.scalars import append, curves, lines

ROWS = lines({"step": 1, "loss": 2.5}, {"step": 2, "loss": 1.5})
LOSS = {"loss": [(1, 2.5), (2, 1.5)]}


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "\ufeff" + ROWS.replace("\n", "\r\n"),
        ROWS.rstrip(),
        lines({"step": "1", "loss": "2.5000"}, {"step": 2.0, "loss": "15e-1"}),
        ROWS.replace("\n", "  \n\n"),
        ROWS + '{"step": 3, "loss": 0.',
        "Starting.\n[1, 2]\n{broken\n" + ROWS,
        ROWS.replace("\n", '\n{"step": 1, "blob": "%s"}\n' % ("x" * 600_000), 1),
        ROWS.encode().replace(b"}", b', "note": "caf\xe9"}'),
        ROWS + '{"a": ' * 5000 + "\n",
    ],
    ids=range(10),
)
def test_a_file_as_programs_really_write_it(jobs, content):
    assert curves(jobs.new({"out/run.jsonl": content})) == LOSS


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("out/log.txt", [{"test_acc1": 70, "epoch": 0}], {"test_acc1": [(0, 70)]}),
        ("work_dirs/vis_data/scalars.json", [{"loss": 1, "epoch": 1, "iter": 50, "step": 50}], {"loss": [(50, 1)]}),
        ("20260101_120000.log.json", [{"mode": "val", "epoch": 1, "mAP": 0.3}], {"val/mAP": [(1, 0.3)]}),
        ("a.jsonl", [{"_step": 4, "eval": {"f1": 1, "ok": True}, "all": [1], "v": "2.0.1"}], {"eval/f1": [(4, 1)]}),
        ("a.jsonl", [{"step": 4, "name": "reward", "value": 7}], {"reward": [(4, 7)]}),
        ("results.json", [{"accuracy": 0.9, "config": {"lr": 1}}], {"accuracy": [(0, 0.9)]}),
        ("a.jsonl", [{"step": 9, "x": 1}, {"epoch": 1, "x": 2}], {"x": [(9, 1)], "x_epoch": [(1, 2)]}),
        (
            "a.jsonl",
            [{"step": step, "x": x} for step, x in enumerate([math.nan, -math.inf, "NaN", 10**400, None, 1e300])],
            {"x": [(0, None), (1, None), (2, None), (3, None), (5, 1e300)]},
        ),
        (  # The step counts within its epoch.
            "a.jsonl",
            [{"epoch": epoch, "iter": step, "x": epoch} for epoch in (1, 2) for step in (10, 20)],
            {"x": [(0, 1), (1, 1), (2, 2), (3, 2)]},
        ),
    ],
)
def test_the_shapes_of_common_loggers(jobs, name, rows, expected):
    assert curves(jobs.new({name: lines(*rows)})) == expected


def test_data_and_predictions_are_no_scalars(jobs):
    files = {
        "train.jsonl": lines({"x": 0.5, "y": 1}) * 50_000,
        "data.jsonl": lines({"text": "Hello.", "label": 1, "step": 3}),
        "results.jsonl": lines({"doc_id": 7, "acc": 1}),
        "predictions.jsonl": lines({"epoch": 1, "pred": 3, "confidence": 0.5}),
        "rollouts.jsonl": lines({"step": 0, "action": 2, "reward": 1}),
        "config.json": lines({"epoch": 3, "lr": 0.1}),
        "trainer_state.json": '{\n  "log_history": [\n    {"step": 1, "loss": 2}\n  ]\n}',
    }
    assert curves(jobs.new(files)) == {}


def test_printed_lines_count_but_not_settings_or_quotations(jobs):
    log = (
        '{"epoch": 10, "batch_size": 32}\n{"level": "info", "port": 80}\n{"level": "info", "port": 80}\n'
        ' 5%|#  | 1/20 [00:01<00:19, 1.0it/s]{"step": 1, "loss": 2.5}\n'
        '[default0]:{"step": 2, "loss": 1.5}\nThe best was {"step": 1, "loss": 9}\n'
    )
    write_files((record := jobs.new()).folder, {"attempts/1/workers/0/log": log})
    write_files(record.folder, {"attempts/1/workers/1/log": lines({"step": 1, "loss": 7})})
    assert curves(record) == LOSS
    write_files(record.work, {"metrics.jsonl": lines({"step": 1, "loss": 8})})
    assert curves(record) == {"loss": [(1, 8)]}


def test_a_line_is_taken_once_however_it_arrives(jobs):
    record = jobs.new({"metrics.jsonl": ""})
    for character in ROWS:
        append(record.work / "metrics.jsonl", character)
        found = curves(record)
    assert found == LOSS
