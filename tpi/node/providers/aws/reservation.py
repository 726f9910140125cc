"""What AWS says of a capacity reservation, which may end, or be used by others, while the login node is off."""

import math
import time
from datetime import datetime
from typing import NamedTuple

from tpi import text
from tpi.errors import TpiError
from tpi.node.metering import charges, uptime
from tpi.node.providers.aws import ec2


class Standing(NamedTuple):
    until: float
    places: float = 0  # Those that these workers are in, and those that are free.


def describe(reservation: str, workers: tuple[str, ...]) -> Standing:
    try:
        reply = ec2.call("ec2", "DescribeCapacityReservations", {"CapacityReservationId.1": reservation})
    except TpiError as error:
        if "NotFound" in str(error):
            return Standing(0)
        raise
    state, end, free = (
        reply.findtext("{*}capacityReservationSet/{*}item/{*}" + key, "")
        for key in ("state", "endDate", "availableInstanceCount")
    )
    end_date = datetime.fromisoformat(end.replace("Z", "+00:00")).timestamp() if end else None
    places = float(free or math.inf) + sum(map(uptime.is_on, workers))
    return Standing(charges.reserved_until(state, end_date), places)


def free_places(reservation: str, since: float, until: float) -> float | None:
    """On average. None if CloudWatch has no record of that time."""
    until = min(until, time.time())
    request = {
        "Namespace": "AWS/EC2CapacityReservations",
        "MetricName": "AvailableInstanceCount",
        "Dimensions.member.1.Name": "CapacityReservationId",
        "Dimensions.member.1.Value": reservation,
        "StartTime": str(text.timestamp(since)),
        "EndTime": str(text.timestamp(until)),
        "Period": str(charges.one_period(since, until)),
        "Statistics.member.1": "Average",
    }
    reply = ec2.call("monitoring", "GetMetricStatistics", request)
    average = reply.findtext(".//{*}Datapoints/{*}member/{*}Average")
    return float(average) if average else None
