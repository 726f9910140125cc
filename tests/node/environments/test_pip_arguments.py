import pytest

from tests.support.client import write_files
from tpi.node.environments import pip_arguments

PLAIN = "--index-url https://a.invalid/simple\nnumpy>=2; python_version > '3.9'\n-e .[dev]\n-c pins.txt\n"


def read(tmp_path, content):
    write_files(tmp_path, {"requirements.txt": content, "pins.txt": "six==1.17.0\n"})
    return pip_arguments.parse(["-qUr", str(tmp_path / "requirements.txt")])


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "  # Why.\n\n").replace("--index-url ", "\t--index-url=").rstrip(),
        PLAIN.replace("-e ", "--editable \\\n  "),
    ],
)
def test_a_file_gives_the_same_however_it_was_saved(tmp_path, content):
    asked = read(tmp_path, content)
    assert list(map(str, asked.options)) == ["--quiet", "--upgrade", "--index-url=https://a.invalid/simple"]
    assert asked.requirements == ["numpy>=2; python_version > '3.9'"]
    assert (asked.editables, asked.constraints) == ([".[dev]"], ["six==1.17.0"])


def test_hashes_and_variables_are_read_as_pip_reads_them(tmp_path, monkeypatch):
    monkeypatch.setenv("VERSION", "2")
    asked = read(tmp_path, "a==${VERSION} \\\n    --hash=sha256:01 \\\n    --hash=sha256:02\n")
    assert (asked.requirements, asked.hashes) == (["a==2"], ["sha256:01", "sha256:02"])


@pytest.mark.parametrize("content", ["--target x\n", "-r requirements.txt\n", "-r absent.txt\n", "-e\n", b"caf\xe9\n"])
def test_what_is_odd_is_left_to_pip(tmp_path, content):
    with pytest.raises(pip_arguments.NotUnderstood):
        read(tmp_path, content)
