import io
import json
import shutil

import pytest

from tests.support.client import git, write_files
from tpi.jobs import portable_git, snapshot
from tpi.jobs.credential_files import CredentialCollector
from tpi.jobs.walk import Walk
from tpi.spec.job import JobSpec

LOCAL = ("-c", "protocol.file.allow=always")
SCM = '[project]\nname = "tiny"\n[tool.setuptools_scm]\n'


def scan(folder, **settings):
    """A push's entries, where their bytes are, its credential files, and how many bytes it read."""
    spec, manifest, read = JobSpec(**{"commands": ["pip install -e ."]} | settings), io.BytesIO(), []
    places = portable_git.places(folder, spec)
    withheld = CredentialCollector(folder, places=places)
    snapshot.write_manifest(Walk(folder, spec.ignore, spec.gitignore, places), manifest, read.append, withheld)
    entries = {entry[0]: entry for entry in map(json.loads, manifest.getvalue().splitlines())}
    return entries, places, withheld.files, sum(read)


@pytest.fixture
def arrived(tmp_path, tmp_path_factory):
    """Gives the folder that a job would have. What it was pushed from is then gone, as it is for a job."""

    def arrived(folder, **settings):
        (entries, places, *_), work = scan(folder, **settings), tmp_path_factory.mktemp("work")
        assert not places.warnings
        for path, entry in entries.items():
            if entry[1] == "d":
                (work / path).mkdir()
            else:
                shutil.copyfile(places.of(path), work / path)
        shutil.rmtree(tmp_path)
        return work

    return arrived


def described(folder):
    git(folder, "fsck", "--connectivity-only")
    return git(folder, "describe", "--tags", "--dirty").strip()


@pytest.fixture
def with_submodule(repository, tmp_path):
    top = write_files(tmp_path / "outer", {"a.py": ""})
    git(top, "init")
    git(top, *LOCAL, "submodule", "add", repository, "third party/inner")
    git(top, "add", ".")
    git(top, "commit", "-m", "one")
    git(top, "tag", "v9")
    return top


@pytest.mark.parametrize("prepare", [["status"], ["gc"], ["config", "core.splitIndex", "true"]])
def test_a_worktree_arrives_with_its_own_branch_and_the_repositorys_tags(repository, tmp_path, arrived, prepare):
    git(repository, *prepare)
    git(repository, "worktree", "add", tmp_path / "tree", "-b", "experiment")
    git(repository, "commit", "--allow-empty", "-m", "only on main")
    work = arrived(tmp_path / "tree")
    assert described(work) == "v1.2.3"
    assert git(work, "status", "--short", "--branch") == "## experiment\n"
    write_files(work, {"main.py": "2"})
    assert described(work) == "v1.2.3-dirty"


def test_a_worktree_of_a_bare_clone_that_borrows_its_objects(repository, tmp_path, arrived):
    git(tmp_path, "clone", "--shared", "--bare", repository, "bare.git")
    git(tmp_path / "bare.git", "worktree", "add", tmp_path / "tree")
    assert described(arrived(tmp_path / "tree")) == "v1.2.3"


def test_a_clone_gets_the_objects_that_it_borrows_and_nothing_else_from_there(repository, tmp_path, arrived):
    git(tmp_path, "clone", "--shared", repository, "first")
    git(tmp_path, "clone", "--shared", "first", "second")
    write_files(repository, {".git/objects/diary": "private"})
    work = arrived(tmp_path / "second")
    assert described(work) == "v1.2.3"
    assert not list(work.rglob("diary"))


def test_a_submodule_pushed_alone(with_submodule, arrived):
    assert described(arrived(with_submodule / "third party/inner")) == "v1.2.3"


def test_a_worktree_with_a_submodule(with_submodule, tmp_path, arrived):
    git(with_submodule, "worktree", "add", tmp_path / "tree")
    git(tmp_path / "tree", *LOCAL, "submodule", "update", "--init")
    work = arrived(tmp_path / "tree")
    assert (described(work), described(work / "third party/inner")) == ("v9", "v1.2.3")
    assert git(work, "submodule", "status").endswith(" third party/inner (v1.2.3)\n")


def test_a_plain_clone_with_a_submodule_is_pushed_as_it_is(with_submodule):
    entries, places, *_ = scan(with_submodule)
    assert all(places.of(path) == f"{with_submodule}/{path}" for path in entries)


def test_no_login_comes_along_from_the_repositorys_settings(repository, tmp_path, arrived):
    git(repository, "remote", "add", "origin", "https://ada:hunter2hunter2@example.invalid/a.git")
    git(repository, "remote", "add", 'o"t.her', "ssh://git@example.invalid/a.git")
    git(repository, "config", "http.extraheader", "Authorization: Basic hunter2hunter2")
    assert list(scan(repository)[2]) == [".git/config"]
    git(repository, "worktree", "add", tmp_path / "tree")
    work = arrived(tmp_path / "tree")
    assert git(work, "remote", "get-url", "origin") == "https://example.invalid/a.git\n"
    assert git(work, "remote", "get-url", 'o"t.her') == "ssh://git@example.invalid/a.git\n"
    assert not [file for file in work.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("settings", [{"ignore": [".git"]}, {"ignore": [".git/"]}, {"gitignore": True}])
def test_an_ignored_git_stays_here(repository, tmp_path, settings):
    git(repository, "worktree", "add", tmp_path / "tree")
    assert not [path for path in scan(tmp_path / "tree", **settings)[0] if path.split("/")[0] == ".git"]


def test_a_second_push_of_a_worktree_reads_nothing(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_SETTLED_NS", -(10**9))
    git(repository, "worktree", "add", tmp_path / "tree")
    assert [bool(scan(tmp_path / "tree")[3]) for _ in range(2)] == [True, False]


def test_a_worktree_whose_repository_has_moved_is_pushed_with_a_warning(repository, tmp_path):
    git(repository, "worktree", "add", tmp_path / "tree")
    repository.rename(tmp_path / "moved")
    entries, places, *_ = scan(tmp_path / "tree")
    assert "main.py" in entries
    assert "git worktree repair" in places.warnings[0]


@pytest.mark.parametrize(("folder", "ignore"), [(".", [".git"]), ("sub", [])])
def test_setuptools_scm_is_told_what_git_archive_would_tell_it(repository, arrived, folder, ignore):
    write_files(repository / folder, {"pyproject.toml": SCM, ".git_archival.txt": "node: $Format:%H$\n"})
    commit = git(repository, "rev-parse", "HEAD").strip()
    node, _, name = (arrived(repository / folder, ignore=ignore) / ".git_archival.txt").read_text().splitlines()
    assert (node, name) == (f"node: {commit}", f"describe-name: v1.2.3-0-g{commit[:7]}")


def test_a_version_that_only_git_itself_can_give_is_warned_of(repository):
    hatch = '[tool.hatch.version]\nsource = "vcs"\nraw-options = { root = ".." }\n'
    write_files(repository, {"setup.py": "import versioneer\n", "sub/pyproject.toml": hatch})
    assert '"!.git"' in scan(repository, gitignore=True)[1].warnings[0]
    assert f"Push {repository} with" in scan(repository / "sub")[1].warnings[0]
    assert not scan(repository, gitignore=True, ignore=["!.git"])[1].warnings
    assert not scan(repository / "sub", commands=["pip install -r requirements.txt"])[1].warnings
