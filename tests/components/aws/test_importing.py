from tests.components.samples import declare
from tests.support.aws.mocks import one, register
from tpi.components.aws import importing
from tpi.remote import aws_api


def test_what_other_workspaces_look_for_says_where_its_state_is():
    def program():
        importing.prepare("s3://state/folder")
        declare("efs")

    made = register(program)
    tags = one(made, "FileSystem").inputs["tags"]
    assert (tags[aws_api.STATE_TAG], tags[aws_api.UUID_TAG], tags["team"]) == ("s3://state/folder", "u-1", "optics")
    assert aws_api.STATE_TAG not in one(made, "SecurityGroup").inputs["tags"]
