"""moto, when an SDK has lost an answer."""

import pytest
from botocore.exceptions import ClientError

from tests.support.aws.cloud import Cloud


def test_a_retry_gets_the_first_answer_and_a_new_call_does_not(tmp_path):
    with Cloud(tmp_path).serving() as cloud:
        ec2, statuses = cloud.client("ec2"), []

        def lose_the_first_answer(response, attempts, **_):
            statuses.append(response[0].status_code)
            return 0.001 if attempts == 1 else None

        ec2.meta.events.register_first("needs-retry.ec2.CreateSecurityGroup", lose_the_first_answer)
        group = ec2.create_security_group(GroupName="nodes", Description="nodes")["GroupId"]
        (made,) = ec2.describe_security_groups(GroupNames=["nodes"])["SecurityGroups"]
        assert (statuses, made["GroupId"]) == ([200, 200], group)
        with pytest.raises(ClientError, match="Duplicate"):
            ec2.create_security_group(GroupName="nodes", Description="nodes")
