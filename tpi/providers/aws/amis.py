"""Which system an AMI has, as far as its name and its description tell. EC2 records nothing else of that."""

import re

_CODENAMES = {
    "bionic": "ubuntu 18.04",
    "focal": "ubuntu 20.04",
    "jammy": "ubuntu 22.04",
    "noble": "ubuntu 24.04",
    "bullseye": "debian 11",
    "bookworm": "debian 12",
    "trixie": "debian 13",
}
_OTHERS = "al2023|almalinux|amazon linux|amzn2|bottlerocket|centos|fedora|red hat|rhel|rocky linux|sles|windows server"


def system_of(*texts: str) -> str | None:
    """A system's id. None if the texts name none, or several."""
    words = re.sub(r"[^a-z0-9.]+", " ", " ".join(texts).lower())
    found = {system for codename, system in _CODENAMES.items() if re.search(rf"\b{codename}\b", words)}
    found |= {f"debian {release}" for release in re.findall(r"\bdebian ?(\d\d)\b", words)}
    releases = re.findall(r"\bubuntu ?(?:[a-z]+ )?([12]\d)\.?(04|10)\b", words)
    found |= {f"ubuntu {year}.{month}" for year, month in releases}
    if not found:
        return other[1] if (other := re.search(rf"\b({_OTHERS})\b", words)) else None
    return found.pop() if len(found) == 1 else None
