"""The keys of a stack file that providers' flags become."""

import pytest
from typer.testing import CliRunner

from tpi.cli import provider_flags
from tpi.cli.main import app

K8S = {"context": "c", "namespace": "n"}


class Planned(Exception):
    pass


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("cluster create 1xH100", {"instance_type": "1xH100"}),
        ("cluster create --host a --host b", {"provider": "ssh", "ssh": {"hosts": ["a", "b"]}}),
        ("cluster create --context c --namespace n", {"provider": "kubernetes", "kubernetes": K8S}),
        (
            "cluster create --region r --reservation cr-1",
            {"provider": "aws", "aws": {"region": "r", "purchase": "reservation", "reservation": "cr-1"}},
        ),
        ("cluster create --provider local --zone z", {"provider": "local", "aws": {"zone": "z"}}),
        ("storage create 5", {"size_gb": "5"}),
        ("storage create --bucket b --region r", {"type": "object", "s3": {"bucket": "b", "region": "r"}}),
        ("storage create -t shared --existing", {"type": "shared", "s3": {"existing": True}}),
        (
            "storage create --replicate-to x --region r",
            {"provider": "aws", "aws": {"region": "r", "replicate_to": ["x"]}, "type": "object"},
        ),
        ("storage create --provider AWS --region r", {"provider": "AWS", "aws": {"region": "r"}}),
        ("storage create --claim d", {"provider": "kubernetes", "kubernetes": {"claim": "d"}}),
        ("storage create --nfs [::1]:/x", {"provider": "ssh", "nfs": {"server": "::1", "path": "/x"}}),
        (
            "storage create --host me@a:2 --clients b",
            {"provider": "ssh", "ssh": {"user": "me", "host": "a", "port": 2, "clients": ["b"]}},
        ),
    ],
)
def test_a_flag_fills_its_providers_table_and_implies_the_provider(command, keys, monkeypatch):
    def plan(workspace, name, values, **_):
        raise Planned(values)

    monkeypatch.setattr(f"tpi.lifecycle.{command.split()[0]}_stacks.plan", plan)
    with pytest.raises(Planned) as planned:
        CliRunner().invoke(app, [*command.split(), "--dry-run"], catch_exceptions=False)
    assert planned.value.args[0] == keys


def test_setup_is_for_the_providers_whose_flags_are_on():
    assert provider_flags.providers_to_set_up(local=False, kubernetes=True) == ["kubernetes"]
