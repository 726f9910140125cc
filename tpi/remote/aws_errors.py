"""AWS's errors in plain words, whether they come through boto3 or through Pulumi."""

import re

from tpi.errors import TRY_ANOTHER_TYPE

SIGN_IN = "Run `aws sso login` or `aws configure`, or set AWS_PROFILE."
BAD_CREDENTIALS = (
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)

_PLAIN = {
    "|".join(BAD_CREDENTIALS): f"Your AWS credentials have expired, or are not valid. {SIGN_IN}",
    "InsufficientInstanceCapacity|InsufficientCapacity|UnfulfillableCapacity": (
        "EC2 has no capacity for this type in this zone now. Try later, set another `aws.zone`, or reserve capacity "
        f"and set `aws.reservation`. {TRY_ANOTHER_TYPE}"
    ),
    "VcpuLimitExceeded|MaxSpotInstanceCountExceeded": (
        "With the instances that this account already runs, these exceed its vCPU quota. Stop some, or ask for more "
        f"under Service Quotas, Amazon EC2. {TRY_ANOTHER_TYPE}"
    ),
    "ReservationCapacityExceeded": "The reservation has too few free instances. Ask for fewer `nodes`.",
    "AddressLimitExceeded": "This region has no Elastic IP left for you. Release one, or raise that quota.",
    "VpcLimitExceeded": "This region has as many VPCs as its quota allows. Raise it, or use one with `aws.vpc`.",
}


def explain(message: str) -> str | None:
    """What to tell the user in place of this message, if it has an error code that tpi knows."""
    for codes, plain in _PLAIN.items():
        if match := re.search(rf"\b({codes})\b", message):
            return f"{plain} ({match[1]})"
    return None
