"""What is damaged stays as it is, and keeps nothing else from being freed."""

import json
import os

import pytest

from tests.support.client import write_files
from tests.support.records import new_record, unprivileged
from tpi.formats import layout
from tpi.node.jobs import gc, upload_cache

LATER = float(1 << 40)


@pytest.fixture
def folder(monkeypatch):
    with unprivileged() as made:
        monkeypatch.setattr(layout, "UPLOADS", made / "uploads")
        yield made


@pytest.mark.parametrize("listed", ["", '{"format": 1, "entries": 1, "unmatched": []}'])
def test_a_job_whose_list_of_outputs_is_damaged_keeps_its_working_folder(folder, listed):
    record = new_record(folder, {"train.py": "pushed"})
    record.outputs_file.write_text(listed)
    assert gc._working_copies(record, upload_cache.Cache("ada")) == 0
    assert os.listdir(record.work) == ["train.py"]
    assert not (record.folder / "collected").exists()


def test_an_image_whose_note_a_power_cut_emptied_stays_and_the_others_go(folder):
    cache = upload_cache.Cache("ada")
    write_files(cache.images, {"a.json": "", "a/layer": "1", "b.json": json.dumps({"image": "b"}), "b/layer": "22"})
    assert gc._images(cache, LATER, set()) == 2
    assert [path.parent.name for path in cache.images.glob("*/layer")] == ["a"]
