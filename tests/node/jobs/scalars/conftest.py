import pytest

from tests.support.scalars import Jobs


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    return Jobs(tmp_path, monkeypatch)
