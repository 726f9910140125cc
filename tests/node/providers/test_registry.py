"""What must hold of every provider's node-side code."""

import importlib
import importlib.util

import pytest

from tests.support.records import descriptor
from tpi.errors import TpiError
from tpi.formats import layout, providers
from tpi.node import commands
from tpi.node.providers import power_files, registry
from tpi.node.providers.base import NodeProvider


@pytest.mark.parametrize("name", providers.NAMES)
def test_each_provider_is_found_and_so_are_its_verbs(name):
    assert isinstance(registry.for_cluster(descriptor(provider=name)), NodeProvider)
    if importlib.util.find_spec(package := f"tpi.node.providers.{name}"):
        for verb in getattr(importlib.import_module(package), "VERBS", ()):
            assert callable(registry.find_verb(verb))
            assert verb not in commands.COMMANDS


def test_an_unknown_provider_is_an_error_and_an_unknown_verb_is_nobodys():
    with pytest.raises(TpiError, match="does not know the provider 'base'"):
        registry.for_cluster(descriptor(provider="base"))
    assert registry.find_verb("push") is None


def test_by_default_workers_are_asked_through_files_and_the_login_node_halts(tmp_path, monkeypatch):
    halted, provider = [], NodeProvider(descriptor(nodes=["c-jumphost", "c-0"]))
    monkeypatch.setattr(layout, "POWER", tmp_path)
    monkeypatch.setattr(provider, "halt", lambda: halted.append(True))
    provider.switch_off(["c-0"])
    assert (power_files.is_asked_to_halt("c-0"), halted) == (True, [])
    provider.switch_on(["c-0"])
    assert (power_files.is_asked_to_halt("c-0"), (tmp_path / "on/c-0").exists()) == (False, True)
    provider.switch_off(["c-jumphost"])
    assert halted == [True]
