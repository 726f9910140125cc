import io
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzz import mutated
from tests.support.scalars import append, curves, events, framed
from tpi.node.jobs.scalars import event_files, names

WRITTEN = Path(__file__).with_name("written")
REAL = next(WRITTEN.glob("torch/runs/*/events.*")).read_bytes()
FILE = "runs/events.out.tfevents.1.node"


def written_by(jobs, library):
    record = jobs.new()
    shutil.copytree(WRITTEN / library, record.work, dirs_exist_ok=True)
    return curves(record)


def test_pytorch(jobs):
    found = written_by(jobs, "torch")
    assert found.pop("Loss/train")[:5] == [(0, 1), (1, 0.5), (2, 0.33333334), (3, 0.25), (4, 0.2)]
    assert found == {
        "new_style": [(step, step / 10) for step in range(10)],
        "double": [(step, step + 1e-12) for step in range(10)],
        "diverged": [(step, None if step > 7 else step) for step in range(10)],
        "no_step": [(step, step) for step in range(10)],
        "accuracy_train/accuracy": [(9, 0.9)],
        "accuracy_test/accuracy": [(9, 0.8)],
        "hparam/accuracy": [(0, 0.75)],
    }


def test_tensorboardx(jobs):
    assert written_by(jobs, "tensorboardx") == {"data/loss": [(step, 10 - step) for step in range(10)]}


def test_hugging_faces_trainer(jobs):
    found = written_by(jobs, "trainer")
    assert [(step, round(loss, 3)) for step, loss in found["eval/loss"]] == [(3, 2.241), (6, 2.166)]
    assert [round(loss, 3) for _, loss in found["train/loss"]] == [2.448, 2.356, 2.291, 2.245, 2.214, 2.189]
    assert list(found)[:3] == ["eval/loss", "train/loss", "train/train_loss"]
    assert names.meant_by("loss", found) == ["eval/loss"]


def test_lightning(jobs):
    found = written_by(jobs, "lightning")
    assert list(found) == ["train_loss", "val_acc", "val_loss", "epoch"]
    assert (found["val_acc"], found["train_loss"][-1]) == ([(3, 0.25), (7, 0.5)], (7, 0.125))


def test_keras_and_tensorflow(jobs):
    found = written_by(jobs, "keras")
    assert [loss for _, loss in found["train/epoch_loss"]] == pytest.approx([8.676958, 7.996685, 7.369745])
    assert [loss for _, loss in found["validation/epoch_loss"]] == pytest.approx([0.6853208, 0.5108352, 0.3674037])
    assert (found["rate"], "weights" in found, "picture" in found) == ([(7, 0.25)], False, False)
    assert names.meant_by("loss", found) == ["validation/epoch_loss"]


def test_a_file_gives_the_same_wherever_its_writer_is_caught(jobs):
    whole, record = curves(jobs.new({FILE: REAL})), jobs.new({FILE: b""})
    for start in range(0, len(REAL), 97):
        append(record.work / FILE, REAL[start : start + 97])
        found = curves(record)
    assert found == whole


def test_what_a_crash_left_as_zeros_is_no_loss_of_zero(jobs):
    content = events([(1, 3), (2, 2)], began=5)
    assert curves(jobs.new({FILE: content[:-8] + bytes(4000)})) == {"loss": [(1, 3)]}


def test_a_large_record_is_not_read():
    class Counted(io.BytesIO):
        given = 0

        def read(self, size):
            self.given += size
            return super().read(size)

    content = framed(bytes(100_000)) + events([(1, 3)])
    assert list(event_files.read(file := Counted(content), 0, len(content))) == [
        ([("loss", "step", 1, 3, None)], len(content))
    ]
    assert file.given < 100


@given(mutated(REAL[:600]) | st.binary(max_size=60).map(framed))
def test_damage_costs_nothing_that_came_before(damaged):
    content = events([(1, 3)]) + damaged
    ((logged, offset),) = event_files.read(io.BytesIO(content), 0, len(content))
    assert (logged[0], offset <= len(content)) == (("loss", "step", 1, 3, None), True)
