"""What AWS says of a capacity reservation, which may end, or be used by others, while the login node is off."""

import math
import time
from collections.abc import Sequence
from datetime import datetime

from tpi import text
from tpi.node.metering import charges, uptime
from tpi.node.providers.aws import ec2
from tpi.node.providers.base import ReservationState


def describe(reservation: str, workers: Sequence[str]) -> ReservationState:
    try:
        reply = ec2.call("ec2", "DescribeCapacityReservations", {"CapacityReservationId.1": reservation})
    except ec2.AwsError as error:
        if "NotFound" in error.code:
            return ReservationState(0)
        raise
    state, end, free = (
        reply.findtext("{*}capacityReservationSet/{*}item/{*}" + key, "")
        for key in ("state", "endDate", "availableInstanceCount")
    )
    end_date = datetime.fromisoformat(end.replace("Z", "+00:00")).timestamp() if end else None
    places = float(free or math.inf) + sum(map(uptime.is_on, workers))
    return ReservationState(charges.reserved_until(state, end_date), places)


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
