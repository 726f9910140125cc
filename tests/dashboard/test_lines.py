"""A log as a page shows it."""

from hypothesis import given
from hypothesis import strategies as st

from tpi.dashboard import lines
from tpi.node.rpc import follow


@given(st.lists(st.integers(0, 80), max_size=6))
def test_a_log_reads_as_on_a_terminal_wherever_its_bytes_are_split(cuts):
    data = "\x1b[31mrød\x1b[0m\r\n10%\r99%\r\n<b>\x1b]8;;http://x\x07a\x00\ttab\n".encode() + b"\xff\n1%\r2%\r"
    log, edges = lines.Lines(10), [0, *sorted(cuts), len(data)]
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        log.write(data[start:end])
    assert (log.take(), log.take()) == ((["rød", "99%", "<b>a\\x00   tab", "\ufffd"], "2%"), None)


def test_a_log_without_end_takes_bounded_memory(tmp_path):
    log = lines.Lines(3)
    for data in (b"x\n" * 100_000, *[b"y" * 1_000_000] * 3):
        log.write(data)
    assert log.take() == (["x"] * 3, "y" * lines.LONGEST + "…")
    (tmp_path / "log").write_bytes(b"a\n" + b"y" * 100)
    assert [follow.start_of_tail(tmp_path / "log", 1, most) for most in (10, 1000)] == [92, 2]
