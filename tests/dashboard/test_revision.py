"""A job's files with changes laid over them."""

from types import SimpleNamespace

import pytest

from tpi.dashboard import drafts, revision
from tpi.errors import BadInput

ENTRIES = [{"path": "big", "size": revision.LARGEST_EDITED + 1}, {"path": "link", "link": "big"}]


@pytest.fixture
def changed():
    made = revision.Revision("j-000000000000", drafts.Draft())
    made.begin_with(SimpleNamespace(entries=ENTRIES, credential_files={".env"}))
    made.draft.write("bytes", b"\xff")
    yield made
    made.draft.discard()


@pytest.mark.parametrize(
    ("path", "why"), [("big", "the editor takes"), ("link", "symlink to big"), (".env", "never"), ("bytes", "not text")]
)
def test_only_small_text_is_for_the_editor(changed, path, why):
    with pytest.raises(BadInput, match=why):
        changed.read(path)


def test_changes_are_told_from_the_jobs_own_files(changed):
    changed.draft.write("big", b"small")
    changed.remove(".env")
    assert changed.changes() == {".env": "deleted", "big": "edited", "bytes": "new"}
    assert changed.read("big") == "small"
    assert [path for path in changed.paths() if changed.can_download(path)] == ["big"]
