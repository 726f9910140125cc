import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.client import git, write_files
from tests.support.records import dig
from tpi.files import remove_tree
from tpi.jobs.walk import Walk
from tpi.node.jobs import patterns

FOLDERS = ["", "a/", "b/", "a/b/", "a/b/a/", "data/", "a/data/", "a b/", "é/"]
NAMES = ["x", "ab", "a.py", "b.pyc", ".h", "#x", "!x", "x ", "[a]", "*", "é.py", "1", "-", "]", "b\\"]
FILES = [folder + name for folder in FOLDERS for name in NAMES]

WORDS = ["a", "b", "x", "data", "a b", "é", "*", "?", "??", "*.py", "*.py?", "a*", "*b", "*a*", "a*b", ".*", "***"]
WORDS += ["[ab]", "[!a]", "[^x]", "[a-c]*", "[]]", "[a-]", "[c-a]", "[[:digit:]]", "[[:alpha:]-]", "[[:no:]]", "[a"]
WORDS += ["\\#x", "#x", "\\!x", "x\\ ", "x ", "\\*", "\\[a]", "b\\\\", "b\\", "[\\]]", "a[/]b", "**", "**", "*.**"]

pattern = st.builds(
    lambda start, words, end: start + "/".join(words) + end,
    st.sampled_from(["", "", "", "/", "!", "!", "!/"]),
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", "  "]),
)
pattern_list = st.lists(pattern, max_size=5)


@pytest.fixture(scope="module")
def repository():
    with tempfile.TemporaryDirectory() as folder:
        git(write_files(Path(folder), dict.fromkeys(FILES, "")), "init")
        git(folder, "config", "core.ignoreCase", "false")
        yield Path(folder)


def kept_by_git(repository):
    command = ["git", "check-ignore", "--no-index", "--stdin", "-z"]
    reply = subprocess.run(command, cwd=repository, input="\0".join(FILES), capture_output=True, text=True)
    assert reply.returncode in (0, 1), reply.stderr
    return set(FILES) - set(reply.stdout.split("\0"))


def kept(walk):
    return {path for path, found in walk if not stat.S_ISDIR(found.st_mode)}


@settings(max_examples=500)
@given(pattern_list)
@example(["data/", "!a/data/x"])
@example(["a/**", "!a/b/", "!a/b/x"])
@example(["*", "!*/", "!*.py"])
@example(["a/**/a/", "**/b/**/x"])
def test_ignore_agrees_with_git(repository, lines):
    write_files(repository, {".gitignore": "\n".join(lines) + "\n", "a/.gitignore": ""})
    assert kept(Walk(repository, [*lines, "/.git"])) & set(FILES) == kept_by_git(repository)


@given(pattern_list, pattern_list, st.sampled_from(["\n", "\r\n"]))
def test_gitignore_files_agree_with_git(repository, top, nested, newline):
    write_files(repository, {".gitignore": newline.join([*top, ""]), "a/.gitignore": newline.join([*nested, ""])})
    assert kept(Walk(repository, [], gitignore=True)) & set(FILES) == kept_by_git(repository)


def test_ignore_overrides_gitignore(tmp_path):
    write_files(tmp_path, {".gitignore": "*.csv\n", "a.csv": "", "b.csv": "", ".git/HEAD": ""})
    assert kept(Walk(tmp_path, ["!a.csv"], gitignore=True)) == {".gitignore", "a.csv"}


def test_many_stars_do_not_take_forever():
    assert patterns.last_match(patterns.parse(["*a" * 40 + "*b"]), "a" * 200, False) is None


def test_ignored_folders_are_not_walked(tmp_path, monkeypatch):
    deep = {f"src/data/{n}/{m}/x.csv": "" for n in range(30) for m in range(30)}
    write_files(tmp_path, deep | {"data/a/b": "", ".venv/lib/a.py": "", "src/.venv/a.py": "", "src/a.py": ""})
    opened = []
    for name in ("listdir", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda path, real=real: opened.append(os.path.relpath(path, tmp_path)) or real(path)
        )
    walk = Walk(tmp_path, ["data/", ".venv"])
    assert kept(walk) == {"src/a.py"}
    assert [path for path in opened if not path.startswith("src/data")] == [".", "src"]
    assert len(opened) < 12  # A glance into src/data for Python source, out of 931 folders.
    assert walk.warnings() == []


@pytest.mark.parametrize(
    ("name", "ignore", "warning"),
    [
        ("src/data/loaders/a.py", "data/", "src/data/ (by 'data/')"),
        ("src/data_utils.py", "data*", "src/data_utils.py (by 'data*')"),
        ("venv/pyvenv.cfg", "x", "virtual environment: venv/"),
        ("data/a.py", "data/", None),
        ("src/data/a.py", "/src/data/", None),
        ("src/test_a.py", "test_*.py", None),
    ],
)
def test_warnings(tmp_path, name, ignore, warning):
    walk = Walk(write_files(tmp_path, {name: ""}), [ignore])
    list(walk)
    assert [warning in found for found in walk.warnings()] == [True] if warning else walk.warnings() == []


def test_a_project_may_be_as_deep_as_what_a_pull_put_there(tmp_path):
    try:
        assert {dig(tmp_path, 1200)} == kept(Walk(tmp_path, []))
    finally:
        remove_tree(tmp_path / "d")


def test_a_pipe_is_left_out_rather_than_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    walk = Walk(tmp_path, [])
    assert kept(walk) == set()
    assert walk.warnings()[0].endswith(": pipe.")
