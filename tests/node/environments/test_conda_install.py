import os
import subprocess

import pytest

from tests.support.client import write_files
from tpi.errors import BadInput
from tpi.node.environments import upkeep
from tpi.node.environments.conda_install import EnvironmentFile, activation

FOR_CONDA = "name: lab\ndependencies:\n{0}- python=3.12\n{0}- pip\n{0}- six\n"
BLOCK = "name: lab\ndependencies:\n  - python=3.12\n  - pip:\n    - a>=1\n    - -r more.txt\n  - six\n"


@pytest.mark.parametrize(
    ("source", "indent"),
    [
        (BLOCK, "  "),
        ("\ufeff" + BLOCK.replace("\n", "\r\n") + "prefix: /home/ada/envs/lab", "  "),
        (BLOCK.replace("- a>=1", '- "a>=1"  # Why.\n\n    # - b'), "  "),
        (BLOCK.replace("\n  ", "\n"), ""),
        (BLOCK.replace("\n    - a>=1\n    - -r more.txt", " ['a>=1', -r more.txt]"), "  "),
    ],
)
def test_pips_part_is_taken_out_however_it_is_written(tmp_path, source, indent):
    (tmp_path / "environment.yml").write_bytes(source.encode())
    file = EnvironmentFile.read(tmp_path / "environment.yml")
    assert (file.name, file.for_pip) == ("lab", ["a>=1", "-r", "more.txt"])
    assert file.for_conda.strip() == FOR_CONDA.format(indent).strip()


def test_a_file_that_is_missing_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"absent\.yml cannot be read: No such file"):
        EnvironmentFile.read(tmp_path / "absent.yml")


@pytest.mark.parametrize(("flags", "has_nounset"), [("-eu", "u"), ("-e", "")])
def test_a_packages_activation_may_read_unset_variables(tmp_path, flags, has_nounset):
    write_files(tmp_path, {"etc/conda/activate.d/mkl.sh": 'export LAYER="LP64$NEVER_SET"\n'})
    script = activation(tmp_path, "lab") + 'echo "$LAYER${-//[^u]}"'
    assert subprocess.check_output(["bash", flags, "-c", script], text=True) == f"LP64{has_nounset}\n"


@pytest.mark.slow
def test_an_update_adds_to_the_environment_and_a_rerun_has_all_of_a_second_one(node):
    node.variables |= {name: value for name, value in os.environ.items() if name.startswith(("CONDA", "MAMBA", "CURL"))}
    node.variables["HOME"] = os.environ["HOME"]  # It may name a mirror.
    files = {"environment.yml": "name: lab\nchannels: [conda-forge]\ndependencies:\n  - zlib\n"}
    commands = [f"conda create -q -n lab -c conda-forge {wanted}" for wanted in ("bzip2", "bzip2 liblzma")]
    commands.append("conda env update -q -f environment.yml")
    first = node.run(*commands, files=files)
    assert first.packages.keys() >= {"conda:bzip2", "conda:liblzma", "conda:zlib"}
    upkeep.attend(keep_for=0)
    assert node.run(*commands, files=files, rerun_of=first).packages == first.packages
