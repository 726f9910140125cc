import pytest

from tpi.node import slurm


def test_lists_of_nodes():
    assert slurm.hosts("a-1-[0-2,10],a-jumphost") == ["a-1-0", "a-1-1", "a-1-2", "a-1-10", "a-jumphost"]


@pytest.mark.parametrize(
    ("row", "gpus"),
    [
        ("7|32|2|2|gres:gpu:2|N/A|N/A|cpu=32,node=2|", 4),
        ("7|32|2|2|gres/gpu:h100:2|N/A|N/A|cpu=32,node=2|", 4),
        ("7|32|2|6|N/A|gres/gpu=1|N/A|cpu=32,node=2|", 6),
        ("7|32|2|2|N/A|N/A|gres:gpu:3|cpu=32,node=2|", 3),
        ("7|32|1|1|gres:gpu:h100|N/A|N/A|cpu=32,node=2|", 1),
        ("7|32|1|1|N/A|N/A|N/A|cpu=32,node=2|", 0),
        ("7|32|1|1|gres/gpu:1|N/A|N/A|cpu=32,mem=256G,node=1,gres/gpu=2,gres/gpu:h100=2|", 2),  # With --exclusive.
    ],
)
def test_a_jobs_gpus_however_it_asked(monkeypatch, row, gpus):
    monkeypatch.setattr(slurm, "call", lambda *_, **__: row)
    assert slurm.sizes() == {"7": {"gpus": gpus, "cpus": 32}}
