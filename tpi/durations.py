"""Reading a length of time. Also runs on the nodes."""

import math
import re

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def seconds(value: object) -> int:
    """A duration. A bare number is refused: Slurm would take it for minutes, and most else for seconds."""
    text, total = str(value).strip().lower(), 0.0
    part = r"(\d{1,9}(?:\.\d{1,9})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,4}):([0-5]\d):([0-5]\d)", text, re.A):
        total = sum(int(number or 0) * unit for number, unit in zip(clock.groups(), _UNITS.values(), strict=True))
    elif re.fullmatch(f"(?:{part}){{1,4}}", text, re.A):
        total = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(part, text, re.A))
    if not 0 < total <= 365 * _UNITS["d"]:
        raise ValueError("expected a time of up to a year, with its unit, such as 90s, 30m, 2h or 1d12h.")
    return math.ceil(total)
