"""Finding a kind of resource by its type, and loading no more than that."""

import subprocess
import sys

import pytest

from tests.components.samples import SAMPLES, declare
from tests.support.aws.mocks import register
from tpi.components.plugin import kinds
from tpi.errors import TpiError

LOAD = """
import sys
from tpi.components.plugin import kinds
for name in sys.argv[1:]:
    kinds.for_urn(f"urn:pulumi:s::p::my:index:Team${name}::x")
print(*sys.modules)
"""


def modules_for(*types):
    return subprocess.run(
        [sys.executable, "-c", LOAD, *types], capture_output=True, text=True, check=True
    ).stdout.split()


def test_every_type_that_is_declared_has_a_kind_that_needs_no_pulumi_package():
    made = [each for sample in SAMPLES for each in register(lambda sample=sample: declare(sample))]
    modules = modules_for(*{each.token for each in made if each.token.startswith("tpi:")})
    assert not {"pulumi", "pulumi_aws", "pulumi_kubernetes"} & set(modules)


def test_only_the_kinds_of_a_stack_are_loaded():
    modules = modules_for("tpi:local:Node", "tpi:index:ClusterIdentity", "tpi:index:NodeConfig")
    assert {name.split(".")[2] for name in modules if name.endswith(".kinds")} == {"plugin", "local"}


@pytest.mark.parametrize("name", ["tpi:gcp:Node", "tpi:local:Later", "tpi:local:Hub", "tpi:index:Later"])
def test_a_type_of_a_later_tpi_is_refused(name):
    with pytest.raises(TpiError, match="Install a newer tpi"):
        kinds.for_urn(f"urn:pulumi:s::p::{name}::x")
