import gzip

import pytest

from tpi.errors import BadInput
from tpi.node.accounting import dumps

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
