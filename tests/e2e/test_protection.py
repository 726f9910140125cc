"""What keeps storage from being lost, through tpi and through plain Pulumi."""

import pytest

from tests.support.client import write_files
from tpi.tools.containers import Engine


@pytest.mark.parametrize(
    ("kind", "other_kind"), [("shared", "object"), pytest.param("object", "shared", marks=pytest.mark.slow)]
)
def test_no_edit_or_destroy_reaches_protected_data(operator, project, kind, other_kind):
    tpi, file = operator, operator.cwd / "stacks/Pulumi.s.yaml"
    made = tpi.json("storage", "create", "--no-input", "-t", kind, "100", "--name", "s", "--deletion-protection")
    assert (made["status"], made["mount"], made["deletion_protection"]) == ("READY", f"/mnt/{kind}-s", True)
    tpi("storage", "cp", write_files(project, {"checkpoint": "only copy"}), "s:")
    state, good = tpi.state("s"), file.read_text()

    assert "deletion protection" in tpi("storage", "destroy", "s", "--no-input", status=1).err
    assert "deletion protection" in tpi.pulumi("destroy", "-yf", "--continue-on-error", "--stack", "s", status=1).text
    previewed = tpi.pulumi("destroy", "--preview-only", "--stack", "s", status=1).text
    assert '::s/deletion_protection" cannot be deleted' in previewed
    assert "only grows" in tpi("storage", "edit", "s", "--size", "99", "--deletion-protection", "false", status=1).err
    assert "expected true or false" in tpi("storage", "edit", "s", "--deletion-protection", "flase", status=2).err
    assert file.read_text() == good
    for edit, message in [
        ({"type": other_kind, "deletion_protection": False}, "would delete its data"),
        ({"size_gb": 1, "deletion_protection": False}, "only grows"),
        ({"deletion_protection": "flase"}, "Did you mean 'false'?"),
    ]:
        tpi.edit_stack("s", "tpi:storage", **edit)
        assert message in tpi.up("s", status=None).text
        file.write_text(good)
    file.write_text(good.partition("tpi:storage")[0] + "tpi:cluster: {instance_type: 1xH100}\n")
    assert "would delete its data" in tpi.up("s", status=None).text
    file.write_text(good)
    for urn in (urn for urn in state if "StorageData" in urn or "StorageIdentity" in urn):
        assert "cannot be replaced" in tpi.up("s", "--replace", urn, status=None).text

    tpi.up("s")
    assert tpi.state("s") == state
    tpi("storage", "cp", "s:checkpoint", project / "back")
    assert (project / "back").read_text() == "only copy"

    edited = tpi.json("storage", "edit", "s", "--name", "Our sets", "-s", "2TB", "--deletion-protection", "false")
    assert (edited["name"], edited["size_gb"], edited["uuid"]) == ("Our sets", 2048, made["uuid"])
    tpi.pulumi("destroy", "--preview-only", "--stack", "s")
    assert "--no-input" in tpi("storage", "destroy", "s", status=2).err
    tpi("storage", "destroy", "s", "--no-input")
    assert tpi.json("storage", "list") == []
    label = f"tpi.storage={made['uuid']}"
    assert [Engine.default().labelled(thing, label) for thing in ("container", "network", "volume")] == [[], [], []]


@pytest.mark.slow
def test_destroying_a_cluster_says_what_exists_nowhere_else(operator, project):
    operator("cluster", "create", "--no-input", "1xH100", "--name", "c")
    assert "nowhere else" not in operator("cluster", "destroy", "c", status=2).err
    operator.output(project, ["head -c 2048 /dev/zero > ~/notes", "touch model"], outputs="model")
    asked = operator("cluster", "destroy", "c", status=2).err
    assert "tpi has 2.0 KiB in their home and the outputs of 1 job" in asked
    (volume,) = (urn for urn in operator.state("c") if "StateVolume" in urn)
    assert "cannot be replaced" in operator.up("c", "--replace", volume, status=None).text
    operator.pulumi("state", "protect", "--yes", "--stack", "c", volume)  # As a failed update can leave it.
    assert "deletion protection" in operator("cluster", "destroy", "c", "--no-input", status=1).err
    assert operator.pulumi("destroy", "-yf", "--stack", "c", status=None).returncode
    operator.ssh("c", "test -s notes")
