import pytest

from tpi.components.plugin.identity import ClusterIdentity
from tpi.errors import TpiError
from tpi.formats.unknowns import UNKNOWN

IDENTITY = {"cluster": "a", "provider": "local", "jumphost": False, "admins": [], "uids": {"ada": 2000}}
IDENTITY |= {"tpi_version": "0.0.9", "location": {}, "login": "a-0", "nodes": {"a-0": {"type": "1xH100", "host": ""}}}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"provider": "other"}, "would delete the homes and jobs"),
        ({"jumphost": True}, "cannot get one or grow"),
        ({"uids": {"ada": 2001}}, "belong to UID 2000"),
    ],
)
def test_edits_that_would_lose_data_are_refused(edit, message):
    with pytest.raises(TpiError, match=message):
        ClusterIdentity().check(IDENTITY, IDENTITY | edit)


@pytest.mark.parametrize("key", ["nodes", "software", "admins"])
def test_a_preview_foresees_what_it_can(key):
    inputs = IDENTITY | {"software": {"image": "", "driver": ""}}
    state = inputs | {"installed": {"a-0": inputs["software"]}, "rollouts": 0}
    outputs = ClusterIdentity().foresee(state, inputs | {key: UNKNOWN})
    unknown = {"admin_keys"} if key == "admins" else {"installed", "rollouts"}
    assert {name for name, value in outputs.items() if value == UNKNOWN} == unknown
