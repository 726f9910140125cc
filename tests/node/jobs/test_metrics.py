import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import write_files
from tpi.cli import plots
from tpi.errors import TpiError
from tpi.formats import gpus
from tpi.node.hardware import links
from tpi.node.jobs import events, metrics
from tpi.node.jobs.masking import Masker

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


def test_events_are_bounded_but_a_fault_is_always_noted(tmp_path):
    writer = events.Writer(tmp_path / "events", ["a-0"], Masker())
    for _ in range(events.MOST * 2):
        writer.note(events.RETRY, "again")
    writer.note(events.FAULT, "bad", 0)
    noted = list(map(json.loads, (tmp_path / "events").read_text().splitlines()))
    assert (len(noted), noted[-1]["node"]) == (events.MOST + 1, "a-0")


def test_traffic_counts_each_byte_once_and_the_fabric_apart(tmp_path):
    files = {f"net/{name}/statistics/{way}_bytes": "100\n" for name in ("lo", "bond0", "eth0") for way in ("rx", "tx")}
    write_files(tmp_path, files | {"net/eth0/device": "", "net/bonding_masters": ""})
    assert links.Traffic(tmp_path).read() == [100, 100, None, None]
    ports = {"mlx5_0/ports/1/counters/port_rcv_data": "10\n", "rdmap0/ports/1/hw_counters/rx_bytes": "7\n"}
    write_files(tmp_path / "infiniband", ports | {"mlx5_0/ports/1/counters/port_xmit_data": "1\n"})
    assert links.Traffic(tmp_path).read() == [100, 100, 47, 4]


def test_a_plot_is_even_in_time_and_tells_nothing_from_zero():
    assert plots.columns([6, 7, 8], [6, 1, 1], [1, None, 4], 8) == [1, 1, 1, 1, 1, 1, None, 4]
    assert plots.draw([None, 0, 2, 3, math.inf], 4, 2) == ["   ▄█", " ▁███"]
