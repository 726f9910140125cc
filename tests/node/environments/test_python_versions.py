import pytest

from tests.support.client import write_files
from tests.support.records import job_record
from tpi.node.environments import python_versions


@pytest.fixture(autouse=True)
def debians(monkeypatch):
    monkeypatch.setattr(python_versions, "OWN", (3, 11, 2))


def requiring(versions):
    return f'[project]\nname = "a"\nrequires-python = "{versions}"\n'


@pytest.mark.parametrize(
    ("pin", "requires", "chosen"),
    [
        ("", "", None),
        ("", ">=3.9", None),
        ("", ">=3.12", "3.12"),
        ("", ">3.11", None),
        ("", " >= 3.8, <3.11 ", "3.10"),
        ("", "==3.13.*", "3.13"),
        ("", "~=3.12", "3.12"),
        ("", "~=3.10", None),
        ("", "~=3.10.0", "3.10"),
        ("", ">=3.11,!=3.11.*", "3.12"),
        ("", ">=3.11.5", "3.11.5"),
        ("", "==3.12", "3.12.0"),
        ("", ">=3.13.0rc1", "3.13"),
        ("", ">=4", None),
        ("", "three", None),
        ("3.11", ">=3.9", None),
        ("3.11", ">=3.11.4", "3.11.4"),
        ("3.11.2", "", None),
        ("3.11.9", "", "3.11.9"),
        ("3.12", ">=3.9", "3.12"),
        ("cpython@3.9", "", "3.9"),
        ("cpython-3.12.4-linux-x86_64-gnu", "", "3.12.4"),
        (">=3.13", "", "3.13"),
        ("3.10", ">=3.12", None),
        ("pypy3.10", "", None),
    ],
)
def test_the_nearest_version_that_suits_is_chosen(pin, requires, chosen):
    assert python_versions.choose(pin, requires) == chosen


PINNED, NEWER = {".python-version": "3.13\n"}, {"pyproject.toml": requiring(">=3.12")}


@pytest.mark.parametrize(
    ("commands", "files", "wanted"),
    [
        (["python train.py"], PINNED | NEWER, None),
        (["echo uv sync  # uv run", "pip install -r ./requirements.txt -f . uv"], PINNED | NEWER, None),
        (["uv sync"], PINNED | NEWER, "3.13"),
        (["uv -q run train.py"], NEWER, "3.12"),
        (["uv sync"], {".python-version": "\ufeff# Ours.\r\n\r\n 3.12.4 \r\n"}, "3.12.4"),
        (["uv sync"], {".python-version": "my-pyenv\n"} | NEWER, "3.12"),
        (["uv sync --locked --python 3.14"], PINNED, "3.14"),
        (["uv venv", "uv pip install six"], PINNED, "3.13"),
        (["uv venv .venv --python 3.12"], PINNED, "3.12"),
        (["uv venv", "uv sync -p 3.12"], PINNED, "3.12"),
        (["uv venv other --python 3.12"], PINNED, None),
        (["uv run train.py -p 3.9"], PINNED, "3.13"),
        (["uv run --locked python -p 3.9"], PINNED, "3.13"),
        (["bash run.sh"], {"run.sh": "set -e\nuv \\\n run a.py\n"} | PINNED, "3.13"),
        (["cd a", "uv sync"], {"a/pyproject.toml": requiring("<3.11")}, "3.10"),
        (["cd a && uv sync"], {"a/pyproject.toml": requiring(">=3.8")} | PINNED, "3.13"),
        (["uv --directory a sync"], {"a/.python-version": "3.9"} | PINNED, "3.9"),
        (["uv sync"], {"pyproject.toml": "[project"}, None),
        (["pip install -e ."], PINNED | NEWER, "3.12"),
        (["python -m pip install -q '.[train]'"], NEWER, "3.12"),
        (["sh setup.sh"], {"setup.sh": "pip install ./a", "a/setup.py": "setup(python_requires='<3.10')"}, "3.9"),
    ],
)
def test_a_project_calls_for_its_version(tmp_path, commands, files, wanted):
    assert python_versions.wanted(job_record(commands=commands)["spec"], write_files(tmp_path, files)) == wanted


def test_the_job_file_has_the_last_word_and_uv_is_told(tmp_path):
    spec, folder = job_record(commands=["uv sync"], python="3.12")["spec"], write_files(tmp_path, PINNED)
    assert python_versions.wanted(spec, folder) == "3.12"
    assert python_versions.uv_variables(spec, folder) == {"UV_PYTHON": "3.12"}
    assert python_versions.uv_variables(spec | {"python": "3.13"}, folder) == {}
