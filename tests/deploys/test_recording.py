import subprocess
from io import StringIO

import pytest
from pyinfra import host
from pyinfra.facts.server import Hostname
from pyinfra.operations import files, systemd

from tpi.deploys import recording
from tpi.deploys.operations import commands, stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats.descriptor import Descriptor, Node

NODE = Node("a-0", "a", 22, "")
SETTINGS = NodeSettings(Descriptor("a", "u", "local", [NODE]), NODE)


def test_a_script_has_the_deploys_effect_and_shares_its_stamps(run, tmp_path):
    file, log = tmp_path / "etc/file", tmp_path / "log"

    def deploy(settings):
        files.directory(path=str(tmp_path / "folder"), mode="700")
        files.put(src=StringIO("it's $HOME\n"), dest=str(file), mode="640")
        stamped.command(stamp="s", watched=[file], command=f"cat {file} >> {log}")

    script = recording.record([deploy], SETTINGS)
    subprocess.run(["sh", "-c", script], check=True)
    written = file.stat()
    subprocess.run(["sh", "-c", script], check=True)
    assert run(deploy) is None
    assert log.read_text() == "it's $HOME\n"
    assert (file.stat().st_ino, written.st_mode & 0o777) == (written.st_ino, 0o640)
    assert (tmp_path / "folder").stat().st_mode & 0o777 == 0o700


def test_a_script_stops_at_a_failure(tmp_path):
    def deploy(settings):
        commands.require(test="false", error="No.", about="")
        files.directory(path=str(tmp_path / "folder"))

    done = subprocess.run(["sh", "-c", recording.record([deploy], SETTINGS)], capture_output=True, text=True)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (1, "No.\n", [])


@pytest.mark.parametrize(
    "deploy",
    [
        lambda settings: files.file(path="/a", present=False),
        lambda settings: files.directory(path="/a", present=False),
        lambda settings: systemd.service(service="a", running=False),
        lambda settings: host.get_fact(Hostname),
    ],
)
def test_what_depends_on_the_node_is_refused(deploy):
    with pytest.raises(ValueError, match="cannot be recorded"):
        recording.record([deploy], SETTINGS)
