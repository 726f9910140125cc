"""What a plan says of who gains or loses access."""

from tests.plan.samples import ADMIN, AWS
from tests.support.client import public_key
from tpi.remote.keys import fingerprint


def test_access_is_listed_apart(train):
    old, new, eves = public_key("laptop"), public_key("desk"), public_key("eve")
    train.edit_stack(
        "train", deletion_protection=True, users={"ada": {"keys": old}, "bob": {"keys": public_key("bob")}}
    )
    train.commit()
    users = {"ada": {"keys": new, "sudo": True}, "eve": {"keys": eves}}
    train.edit_stack("train", deletion_protection=None, users=users, aws=AWS | {"ssh_from": "0.0.0.0/0"})
    entry = train.entry()
    assert entry["access"] == [
        "deletion protection is turned OFF",
        "user ada gains sudo",
        f"user ada gains the key {fingerprint(new)} (desk)",
        f"user ada loses the key {fingerprint(old)} (laptop)",
        "user bob is removed",
        "user eve is added",
        f"user eve gains the key {fingerprint(eves)} (eve)",
        "SSH is opened to 0.0.0.0/0, THE WHOLE INTERNET",
        "SSH is closed to 203.0.113.7/32",
    ]
    assert entry["settings"] == []
    assert entry["effects"] == ["the sessions and jobs of bob are ended. Their files stay"]


def test_the_last_admins_key_stays_and_a_wholly_new_list_is_called_out(repo):
    repo.edit_stack("dev", instance_type="1xH100", admins=[ADMIN], users={"ada": {"keys": ADMIN}})
    repo.commit()
    repo.edit_stack("dev", admins=None)
    assert "removes the last admin's key" in repo.entry(status=1)["refused"][0]
    repo.edit_stack("dev", admins=[public_key("next")])
    assert repo.entry()["access"][-1].startswith("NO ADMIN KEEPS ACCESS")
    repo.edit_stack("dev", admins=[public_key("next"), ADMIN])
    assert len(repo.entry()["access"]) == 1
