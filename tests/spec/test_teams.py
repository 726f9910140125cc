import pytest

from tests.support.client import public_key
from tpi.errors import BadInput
from tpi.plan import team_changes
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import validate


def cluster(teams, **adas):
    users = {"ada": {"keys": public_key("ada"), **adas}, "bob": {"keys": public_key("bob")}}
    return validate(ClusterSpec, {"instance_type": "8xH100", "users": users, "teams": teams}, "stack")


def test_each_member_has_the_group_and_a_default_team():
    teams = {"vision": {"members": ["bob", "ada"], "shares": 3, "limits": {"gpus": 0}}, "speech": {"members": "ada"}}
    spec = cluster(teams)
    assert spec.accounts()["ada"]["groups"] == {"vision": 60632, "speech": 61705}  # Files on volumes have these.
    assert spec.scheduling()["teams"]["vision"] == {"members": ["ada", "bob"], "shares": 3, "gpus": 0}
    assert spec.scheduling()["default_teams"] == {"ada": "speech", "bob": "vision"}
    assert cluster(teams, default_team="vision").scheduling()["default_teams"]["ada"] == "vision"


@pytest.mark.parametrize(
    ("teams", "adas", "said"),
    [
        ({"Vision": {"members": []}}, {}, "lower-case"),
        ({"a,b": {"members": []}}, {}, "lower-case"),
        ({"root": {"members": []}}, {}, "the system uses this name"),
        ({"admin": {"members": ["ada"]}}, {}, "the system uses this name"),
        ({"bob": {"members": []}}, {}, "the user 'bob' has a Unix group"),
        ({"a": {"members": ["adda"]}}, {}, "'adda' is not in `users`. Did you mean 'ada'?"),
        ({"a": {"members": ["ada", "ada"]}}, {}, "listed twice"),
        ({"a": {}}, {}, "teams.a.members: this key is required"),
        ({"a": {"members": [], "shares": 0}}, {}, "teams.a.shares = 0"),
        ({"a": {"members": [], "limits": {"time": "1h"}}}, {}, "unknown key. Valid: gpus"),
        ({"a": {"members": [], "gid": 10000}}, {}, "teams.a.gid = 10000"),
        ({"a": {"members": [], "gid": 60001}, "b": {"members": [], "gid": 60001}}, {}, "both have GID 60001"),
        ({"a": {"members": ["ada"]}, "b": {"members": []}}, {"default_team": "b"}, "is not in 'b'. Choose a."),
    ],
)
def test_a_bad_team_is_refused(teams, adas, said):
    with pytest.raises(BadInput) as refusal:
        cluster(teams, **adas)
    assert said in str(refusal.value)


def test_a_plan_tells_who_moves_and_what_becomes_of_jobs_and_files():
    old = cluster({"a": {"members": ["ada", "bob"], "gid": 60001}})
    new = cluster({"b": {"members": ["ada"], "limits": {"gpus": 4}}}, limits={"time": "1h"})
    assert list(team_changes.access(old, new)) == ["ada, bob leave the team a", "ada joins the team b"]
    assert [line.partition(". ")[0] for line in team_changes.effects(old, new)] == [
        "the waiting jobs of ada then count for the team b",
        "the waiting jobs of bob then count for no team",
        "the lower limits of the team b, ada hold for waiting jobs too",
        "files of the group a keep the GID 60001, which then has no members",
    ]
    assert not list(team_changes.effects(new, new))


def test_a_newcomer_has_no_jobs_for_which_limits_would_be_lower():
    def with_users(*names):
        users = {name: {"keys": public_key(name)} for name in names}
        return validate(ClusterSpec, {"instance_type": "8xH100", "users": users, "limits": {"gpus": 4}}, "stack")

    assert not list(team_changes.effects(with_users("ada"), with_users("ada", "bob")))
