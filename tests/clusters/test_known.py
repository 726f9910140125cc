"""The cache of descriptors."""

import subprocess
import sys

import pytest

from tpi.clusters import known
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.storage_descriptor import Storage
from tpi.workspace.folder import Workspace


@pytest.mark.parametrize("content", ["", "[]", '{"id": "a"}'])
def test_a_damaged_file_hides_no_other_cluster_or_archive(tmp_path, caplog, content):
    workspace = Workspace.create(tmp_path / "gpu")
    for name in "ab":
        archive = Storage(name, name, "local", "object", "server").as_mount(False)
        known.save(Descriptor(name, name, "local", [Node(f"{name}-0", "", 22, "")], archive=archive), workspace)
    for folder in ("clusters", "archives"):
        (workspace.state_folder() / folder / "a.json").write_text(content)
    assert [cluster.id for cluster in known.cached(workspace)] == ["b"]
    assert [archive["id"] for archive in known.archives(workspace)] == ["b"]
    assert caplog.text.count("a.json is damaged") == 2


def test_what_job_commands_import_loads_nothing_heavy():
    program = (
        "import sys; from tpi.clusters import known, pending_teardowns, permissions, stop_reason; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"pydantic", "ruamel", "botocore", "pulumi", "tpi.workspace.stacks", "tpi.jobs", "tpi.lifecycle"}
    assert heavy.isdisjoint(loaded)
