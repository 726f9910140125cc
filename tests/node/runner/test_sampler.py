import pytest

from tests.support import nvml
from tpi.formats.descriptor import Node
from tpi.node.hardware import gpus
from tpi.node.runner import environment, sampler


@pytest.mark.parametrize(("counted", "uuids"), [(2, ["GPU-0", "GPU-1"]), (8, ["GPU-4", "GPU-6"])])
def test_a_jobs_gpus_are_read_whether_or_not_the_driver_shows_it_the_others(tmp_path, monkeypatch, counted, uuids):
    (tmp_path / "faults").write_text(f"count {counted}")
    library = nvml.build(tmp_path, tmp_path / "faults")
    monkeypatch.setattr(gpus, "reader_for", lambda _: gpus.Nvidia(str(library)))
    for name, value in {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_JOB_GPUS": "0,2", "SLURM_STEP_GPUS": "4,6"}.items():
        monkeypatch.setenv(name, value)
    node, own = Node("a-0", "a", 22, ""), environment.node_gpus()
    reader, seen_as = sampler._gpu_reader(node, own)
    described = sampler._hardware(node, False, dict(zip(own, seen_as, strict=True)), reader)["gpus"]
    assert [(gpu["index"], gpu["uuid"]) for gpu in described] == list(zip([4, 6], uuids, strict=True))
