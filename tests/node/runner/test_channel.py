import os

import pytest

from tpi.node.runner.channel import Channel


@pytest.mark.parametrize("letter", ["x", "训", "🚀"])
@pytest.mark.parametrize("key", ["text", "command_text"])
def test_a_report_fits_the_line_that_srun_keeps_whole(key, letter):
    reader, writer = os.pipe()
    channel = Channel(reader, writer)
    channel.send_report({"rank": 1, "event": "failed", "text": "", key: f"first {letter * 5000} last"})
    (line,) = channel.read()
    os.close(reader)
    os.close(writer)

    assert 500 < len(line) < 1024
    assert line.startswith(b'{"rank": 1, "event": "failed"')
    assert b'"first ' in line
    assert line.endswith(b' last"}')
