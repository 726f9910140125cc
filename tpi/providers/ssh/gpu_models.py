"""Telling a GPU's model from its PCI id or from the name that its driver gives."""

import re

# For a machine with no driver to ask. A GPU that is not listed is taken to be what the stack file says.
BY_PCI_ID = {
    "nvidia": {
        "A100": "20b0 20b2 20b5 20f1",
        "H100": "2321 2330 2331",
        "H200": "2335 233b",
        "B200": "2901",
        "B300": "3182",
        "L40S": "26b9",
    },
    "amd": {"MI210": "740f", "MI300X": "74a1", "MI325X": "74a5"},
}
_BRANDS = ("NVIDIA", "GEFORCE", "TESLA", "QUADRO")
_VARIANTS = ("TI", "SUPER", "ADA")


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z0-9]+", name.upper())


def is_model(model: str, name: str) -> bool:
    """Whether some run of the name's words spells it: RTX4090 is a 'GeForce RTX 4090', and L4 is no 'L40S'."""
    words = _words(name)
    return model.replace("-", "") in {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}


def model_of(name: str) -> str:
    """As people say it: H100 for 'NVIDIA H100 80GB HBM3', and RTX3080TI for 'NVIDIA GeForce RTX 3080 Ti'."""
    words = [word for word in _words(name) if word not in _BRANDS]
    end = next((place for place, word in enumerate(words, 1) if not word.isalpha()), len(words))
    while end < len(words) and words[end] in _VARIANTS:
        end += 1
    return "".join(words[:end])
