from io import StringIO

from pyinfra.operations import files, server

from tests.support.client import write_files
from tpi.deploys import drift_report, team
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings, Options
from tpi.formats.descriptor import Descriptor, Node


def drift(run, deploy, settings=None):
    reports = {}
    assert run(deploy, lambda state: reports.update(drift_report.collect(state, "nodes")), settings) is None
    return reports[0]["drift"]


def test_drift_is_what_the_deploys_would_change(run, tmp_path):
    def deploy(settings):
        for name in "abcd":
            files.put(src=StringIO("right"), dest=str(tmp_path / name), mode="644")
        drift_report.describe(files.file(path=str(tmp_path / "extra"), present=False), about="it has too much")
        stamped.command(stamp="s", watched=[tmp_path / "a"], command="true", explain="echo it is stale")
        server.shell(commands="true")

    assert (run(deploy), drift(run, deploy)) == (None, [])
    write_files(tmp_path, {"a": "wrong", "extra": ""})
    (tmp_path / "b").unlink()
    (tmp_path / "c").chmod(0o666)
    assert drift(run, deploy) == [
        f"{tmp_path}/a was changed",
        f"{tmp_path}/b was removed",
        f"{tmp_path}/c was changed",
        "it has too much",
        "it is stale",
    ]
    assert (tmp_path / "a").read_text() == "wrong"


def test_a_teams_deploy_runs_and_is_reported_in_general_words(run, tmp_path):
    source = f"from pyinfra.operations import files\nfiles.put('motd', '{tmp_path}/etc/motd', mode='640')\n"
    write_files(tmp_path, {"motd": "welcome", "site.py": source})
    node = Node("a-0", "a", 22, "")
    settings = NodeSettings(
        Descriptor("a", "u", "local", [node]), node, Options(deploys=["site.py"], root=str(tmp_path))
    )
    (line,) = drift(run, team.configure, settings)
    assert line.endswith("/etc/motd differs from what the deploys set")
    assert run(team.configure, settings=settings) is None
    assert (tmp_path / "etc/motd").read_text() == "welcome"
    assert drift(run, team.configure, settings) == []
