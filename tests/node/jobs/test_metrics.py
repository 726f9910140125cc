import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpi.errors import TpiError
from tpi.formats import gpus
from tpi.node.jobs import metrics

HARDWARE = metrics.as_configured(None, False) | {"gpus": [{"index": 3}]}
START = 1_800_000_000


def row(number, cores=1.0, memory=100):
    return [START + 2 * number, 2, cores, memory, 0, 0, None, None, *[None] * len(gpus.READINGS)]


def test_a_long_history_stays_small_and_keeps_its_totals_its_peaks_and_its_recent_detail(tmp_path):
    writer, count = metrics.Writer(file := tmp_path / "metrics", HARDWARE), 20_000
    for number in range(count):
        writer.add(row(number, cores=number % 4, memory=9000 if number == 17 else 100))
    hardware, rows = metrics.read(file)
    assert (hardware, rows[-metrics.RECENT :]) == (HARDWARE, [row(n, n % 4) for n in range(count)[-metrics.RECENT :]])
    assert len(rows) <= metrics.MOST + 1
    assert sum(each[1] for each in rows) == 2 * count
    assert sum(each[1] * each[2] for each in rows) == pytest.approx(3 * count, rel=0.001)
    assert [each[3] for each in rows if each[3] != 100] == [9000]
    assert max(each[1] for each in rows) <= 2 * (2 * count / metrics.OLDER)
    assert metrics.read(file, latest=True)[1][-1] == rows[-1]
    (sample,) = metrics.samples(hardware, rows[:1])
    assert (sample["fabric_in_bytes_per_second"], sample["gpus"]) == (
        None,
        [{"index": 3, **dict.fromkeys(gpus.READINGS)}],
    )


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=60), st.integers(1, 20))
def test_thinning_keeps_to_its_limit_however_the_clock_jumps(numbers, most):
    rows = metrics.thinned(list(map(row, numbers)), most)
    assert 1 <= len(rows) <= most
    assert sum(each[1] for each in rows) == 2 * len(numbers)


def test_what_a_crash_or_a_full_disk_left_is_passed_over_and_a_later_format_is_refused(tmp_path):
    writer = metrics.Writer(file := tmp_path / "metrics", HARDWARE)
    with file.open("a") as torn:
        torn.write('[1,2\n\0\0\0\n[1, 2]\n"text"\n')
    writer.add(row(1))
    with file.open("a") as torn:
        torn.write(json.dumps(row(2)))
    assert metrics.read(file)[1] == [row(1)]
    assert metrics.read(tmp_path / "missing") == (None, [])
    file.write_text('{"format": 2}\n')
    with pytest.raises(TpiError, match="later tpi"):
        metrics.read(file)
