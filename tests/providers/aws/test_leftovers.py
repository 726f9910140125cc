"""What a killed update may have left on AWS."""

from tpi.providers.aws import leftovers


def test_an_adoption_knows_what_a_sweep_would_take():
    bucket, rule = "aws:s3/bucket:Bucket", "aws:iam/rolePolicy:RolePolicy"
    found = {leftovers.INSTANCE: {"c-0": "i-0", "c-1": "i-1"}, bucket: {"b": "b@eu-west-1"}, rule: {"r": "a:b"}}
    state = [{"type": leftovers.INSTANCE, "id": "i-0"}, {"type": bucket, "id": "b"}]
    assert leftovers.unrecorded(found, state) == ["i-1"]
