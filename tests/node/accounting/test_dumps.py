import gzip

import pytest

from tpi.errors import BadInput
from tpi.node.accounting import dumps, startup

WHOLE = gzip.compress(b"CREATE TABLE `cluster_table` (\n);\n" + b"-- \n" * 999 + b"-- Dump completed on 2027-01-01\n")


def test_the_last_dump_of_each_of_the_last_days_is_kept_however_old():
    expired = ["20200101T010000Z.sql.gz", "20200301T010000Z.sql.gz"]
    kept = ["20200201T010000Z.sql.gz", "20200301T020000Z.sql.gz", "20190101T010000Z-slurm-22.05.sql.gz", "notes"]
    assert dumps.expired(kept + expired, days=2) == expired


@pytest.mark.parametrize(
    "content",
    [b"", b"plain", WHOLE[:-9], gzip.compress(b"CREATE TABLE `cluster_table` ("), gzip.compress(b"-- Dump completed")],
)
def test_only_a_whole_dump_is_restored(tmp_path, content):
    (dump := tmp_path / "dump").write_bytes(WHOLE)
    dumps.require_whole(dump)
    dump.write_bytes(content)
    with pytest.raises(BadInput, match="Choose"):
        dumps.require_whole(dump)


def test_the_default_is_the_last_dump_that_is_whole_and_not_a_newer_slurms(tmp_path, monkeypatch):
    monkeypatch.setattr(dumps, "DUMPS", tmp_path)
    assert dumps.last_usable("22.05") is None
    names = ["20270101T010000Z-slurm-22.05", "20270102T010000Z", "20270103T010000Z-by-hand", "20270104T010000Z"]
    before, _, after, damaged = made = [tmp_path / f"{name}.sql.gz" for name in names]
    for dump in made:
        dump.write_bytes(WHOLE[:-9] if dump == damaged else WHOLE)
    assert dumps.last_usable("24.11") == after
    assert startup._label_dumps_since("22.05", "24.11")
    assert dumps.last_usable("22.05") == before
    assert dumps.last_usable("24.11").name == "20270103T010000Z-by-hand-slurm-24.11.sql.gz"
