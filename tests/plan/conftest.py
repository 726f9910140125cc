import pytest

from tests.plan.samples import TRAIN
from tests.support.repository import new_repository


@pytest.fixture
def repo(tmp_path, monkeypatch):
    return new_repository(tmp_path, monkeypatch)


@pytest.fixture
def train(repo):
    repo.edit_stack("aws-us-east-1", "tpi:network", aws={"region": "us-east-1", "zones": ["us-east-1a"]})
    repo.edit_stack("train", **TRAIN)
    repo.commit()
    return repo
