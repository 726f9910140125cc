import pytest

from tests.support.client import write_files
from tpi.errors import BadInput
from tpi.jobs import project, template
from tpi.jobs.progress import Reporter
from tpi.jobs.walk import Walk
from tpi.spec.job import load_job

PIP, EDITABLE, UV = "pip install -r requirements.txt", "pip install -e .", "uv sync --locked"
CONDA, MAIN, TRAIN = "conda env create -f environment.yml", "python main.py", "python train.py"
APPLICATION = '[project]\nname = "a"\nversion = "1"\ndependencies = ["six"]\n'
PACKAGE = f'[build-system]\nrequires = ["hatchling"]\n{APPLICATION}'
SCRIPT = '[project.scripts]\nfit = "a:main"\n'
ENVIRONMENT = "name: a\ndependencies:\n  - pip\n"


@pytest.mark.parametrize(
    ("names", "files", "commands"),
    [
        ("main.py train.py", {}, [MAIN]),
        ("main.py requirements.txt uv.lock", {"pyproject.toml": "not TOML"}, [PIP, MAIN]),
        ("main.py", {"pyproject.toml": "[tool.ruff]\n", "setup.py": "print('downloads data')"}, [MAIN]),
        ("main.py", {"environment.yml": "gravity: 9.8\n"}, [MAIN]),
        ("main.py uv.lock", {"pyproject.toml": APPLICATION, "environment.yml": ENVIRONMENT}, [UV, MAIN]),
        ("main.py", {"pyproject.toml": APPLICATION}, ["uv sync", MAIN]),
        ("main.py src/a/__init__.py", {"pyproject.toml": APPLICATION}, [EDITABLE, MAIN]),
        ("train.py", {"pyproject.toml": f"\ufeff{PACKAGE}".replace("\n", "\r\n")}, [EDITABLE, TRAIN]),
        ("train.py", {"setup.py": "from setuptools import setup"}, [EDITABLE, TRAIN]),
        ("train.py requirements.txt uv.lock", {"pyproject.toml": PACKAGE}, [UV, TRAIN]),
        ("train.py requirements.txt", {"pyproject.toml": PACKAGE}, [PIP, EDITABLE, TRAIN]),
        ("train.py", {"pyproject.toml": PACKAGE, "requirements.txt": "six\n-e .[gpu]\n"}, [PIP, TRAIN]),
        ("train.py requirements.txt", {"environment.yml": ENVIRONMENT.encode("utf-16")}, [CONDA, TRAIN]),
        ("train.py", {"environment.yml": ENVIRONMENT, "pyproject.toml": PACKAGE}, [CONDA, EDITABLE, TRAIN]),
        ("uv.lock", {"pyproject.toml": PACKAGE + SCRIPT}, [UV, "fit"]),
        ("uv.lock", {"pyproject.toml": APPLICATION + SCRIPT}, [UV, EDITABLE, "fit"]),
        ("", {"pyproject.toml": APPLICATION + SCRIPT.replace("fit", '"a; b"')}, [EDITABLE, "'a; b'"]),
        ("train.py config.yaml", {}, [TRAIN]),
        ("config.yml", {"train.py": "parser.add_argument('--config')"}, [f"{TRAIN} --config config.yml"]),
    ],
)
def test_what_a_folder_with_no_job_file_runs(tmp_path, names, files, commands):
    write_files(tmp_path, dict.fromkeys(names.split(), "") | files)
    assert project.load(tmp_path, Reporter())[0].commands == commands


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PACKAGE, "nor a main.py, a train.py or a script"),
        (f'{PACKAGE}{SCRIPT}score = "a:b"\n', "several scripts: fit, score"),
        ("[project]\nname = a\n", r"pyproject.toml: not valid TOML: .*line 2"),
    ],
)
def test_a_folder_that_does_not_say_what_to_run_is_refused(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        project.load(write_files(tmp_path, {"pyproject.toml": content}), Reporter())


def test_no_environment_is_uploaded_whatever_its_name(tmp_path):
    own = ["env/maze.py", "env/pyvenv.cfg", "lib/util.py", "main.py"]
    others = ["py[311]/pyvenv.cfg", ".pixi/envs/gpu/conda-meta/history", "pyvenv.cfg", "lib/python3.11/six.py"]
    write_files(tmp_path, dict.fromkeys(own + others, ""))
    for spec in (project.load(tmp_path, Reporter())[0], load_job(template.write_job_file(tmp_path))):
        pushed = [path for path, _ in Walk(tmp_path, spec.ignore) if (tmp_path / path).is_file()]
        assert [path for path in pushed if path != "tp.config.toml"] == own


@pytest.mark.parametrize(
    ("name", "commands"),
    [("simple", ["python --version"]), ("pytorch", ["torchrun train.py"]), ("ray", ["pip install ray", MAIN])],
)
def test_init_writes_the_same_install_command(tmp_path, name, commands):
    write_files(tmp_path, {"pyproject.toml": PACKAGE, "uv.lock": ""})
    assert load_job(template.write_job_file(tmp_path, None, name)).commands == [UV, *commands]
