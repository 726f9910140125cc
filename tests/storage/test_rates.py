"""The rate at which storage bills."""

import pytest

from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec
from tpi.storage import rates

REGION = "us-east-1"
ON_AWS = {"provider": "aws", "aws": {"region": REGION}}


@pytest.mark.parametrize(
    ("values", "rate"),
    [
        (ON_AWS | {"size_gb": 500}, {"per_tb_month": 300}),
        (ON_AWS | {"type": "object", "aws": {"region": REGION, "replicate_to": "eu-west-1"}}, {"per_tb_month": 46}),
        (ON_AWS | {"type": "object", "s3": {"existing": True}}, {}),
        ({"size_gb": 730, "price_per_tb_month": 100}, {"per_hour": 0.1}),
        ({"size_gb": 730}, {}),
        ({"provider": "ssh", "type": "object", "s3": {}}, {}),  # A reference price.
    ],
)
def test_what_storage_bills(values, rate):
    assert rates.rate(validate(StorageSpec, values, "file")) == rate
