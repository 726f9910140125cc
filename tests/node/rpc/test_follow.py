"""Streaming logs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpi.node.rpc import follow


@given(st.text("a\n", max_size=30), st.integers(0, 8))
def test_tail_starts_where_the_last_lines_do(tmp_path_factory, text, lines):
    log = tmp_path_factory.getbasetemp() / "log"
    log.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "CHUNK", 4)
        start = follow.start_of_tail(log, lines)
    assert text[start:] == ("".join(text.splitlines(keepends=True)[-lines:]) if lines else "")
