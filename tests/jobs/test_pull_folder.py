import os

import pytest

from tests.support.client import write_files
from tpi.errors import TpiError
from tpi.jobs import pull_folder as module
from tpi.jobs.pull_folder import Target


def file(path):
    return {"path": path, "size": 1, "sha256": "0" * 64, "executable": False}


def plan(root, entries, force=True):
    target = Target(root)
    with target.opened():
        return target.to_fetch(entries, force)


@pytest.mark.parametrize(
    "entries",
    [
        [file("../up")],
        [file("/etc/passwd")],
        [file("a/../../up")],
        [file("")],
        [file(".tpi-partial/x")],
        [{"path": "a", "link": ".."}],
        [{"path": "a", "link": "/etc"}],
        [{"path": "a", "link": "b/../c"}],
        [{"path": "a", "link": "b"}, file("a/x")],
    ],
)
def test_nothing_that_a_cluster_lists_leads_outside(tmp_path, entries):
    with pytest.raises(TpiError, match="Nothing was pulled"):
        plan(tmp_path, entries)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("names", [("Model", "model"), ("caf\u00e9", "cafe\u0301"), ("A", "a/b")])
def test_names_that_would_collide_are_refused(tmp_path, monkeypatch, names):
    entries = list(map(file, names))
    monkeypatch.setattr(module, "ignores_case", lambda _: False)
    assert plan(tmp_path, entries) == entries
    monkeypatch.setattr(module, "ignores_case", lambda _: True)
    with pytest.raises(TpiError, match="Nothing was pulled"):
        plan(tmp_path, entries)


@pytest.mark.parametrize(("existing", "wanted"), [("a/keep", "a"), ("a", "a/b")])
def test_force_never_swaps_a_folder_and_a_file(tmp_path, existing, wanted):
    with pytest.raises(TpiError, match="another folder"):
        plan(write_files(tmp_path, {existing: "mine"}), [file(wanted)])


def test_a_link_that_is_replaced_is_not_trusted_for_where_it_led(tmp_path):
    root = write_files(tmp_path, {"root/real/keep": "", "root/deep/keep": "", "outside/keep": ""}) / "root"
    for name, leads_to in {"alias": "real", "deep/top": "..", "far": "../outside"}.items():
        (root / name).symlink_to(leads_to)
    links = [{"path": "deep/top/alias", "link": "far"}, {"path": "alias/x", "link": "keep"}]
    target = Target(root)
    with target.opened():
        assert target.to_fetch(links, force=True) == links
        target.land(links[0], force=True)
        with pytest.raises(TpiError, match="leads out of"):
            target.land(links[1], force=True)
    assert os.listdir(tmp_path / "outside") == ["keep"]


def test_force_replaces_a_symlink_and_not_what_it_points_to(tmp_path):
    write_files(tmp_path, {"outside": "mine", "root/other": ""})
    (tmp_path / "root/a").symlink_to(tmp_path / "outside")
    target, entry = Target(tmp_path / "root"), file("a")
    with target.opened():
        write_files(target.partial(entry).parent, {target.partial(entry).name: "x"})
        with pytest.raises(TpiError, match="left as it is"):
            target.land(entry, force=False)
        target.land(entry, force=True)
    assert [(tmp_path / name).read_text() for name in ("outside", "root/a")] == ["mine", "x"]
