"""The list of a job's pushed files."""

import pytest

from tpi.formats import manifest
from tpi.formats.parsing import Damaged

DIGEST = "0" * 64


@pytest.mark.parametrize("end", ["]\n", ", 0]\n", ", 1700000000123456789]\n"])
def test_lines_with_and_without_times_are_written_as_they_were_read(tmp_path, end):
    lines = [start + end for start in ('["a", "d"', '["a/b", "l", "c"', f'["a/c", "x", 3, "{DIGEST}"')]
    (tmp_path / "manifest").write_text("".join(lines))
    assert [entry.to_line() for entry in manifest.read(tmp_path / "manifest")] == lines


@pytest.mark.parametrize("line", ['["../a", "d"]', '["a", "f", 3]', '["a", "l"]', '["a", "d", "now"]', "{}", '["a'])
def test_what_is_no_entry_is_damage(tmp_path, line):
    (tmp_path / "manifest").write_text(f"{line}\n")
    with pytest.raises(Damaged):
        list(manifest.read(tmp_path / "manifest"))
