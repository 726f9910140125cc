"""Instance types."""

import re
from dataclasses import dataclass

from tpi.text import suggest

_COUNTS = {
    "B300": (1, 2, 4, 8),
    "B200": (1, 2, 4, 8),
    "H200": (1, 2, 4, 8),
    "H100": (1, 2, 4, 8),
    "L40S": (1,),
    "MI300X": (1, 2, 4, 8),
    "CPU": (32, 64),
}
# Dollars an hour for a GPU or a core. They give a sense of scale, and are never spend.
REFERENCE_PRICES = {"B300": 5.49, "B200": 4.99, "H200": 2.99, "H100": 1.99, "L40S": 1.49, "CPU": 0.015}
NAMES = tuple(f"{count}x{model}" for model, counts in _COUNTS.items() for count in counts)


@dataclass(frozen=True)
class InstanceType:
    """`<count>x<model>`: that many GPUs of a model, or that many cores if the model is CPU."""

    count: int
    model: str

    @classmethod
    def parse(cls, text: str) -> "InstanceType":
        """Accepts any count and model, in any case; raises ValueError if `text` has another form."""
        match = re.fullmatch(r"([1-9]\d{0,3}) ?[x\u00d7] ?([a-z][a-z0-9-]{0,31})", text.strip(), re.I | re.A)
        if not match:
            raise ValueError(f"not an instance type such as 8xH100.{suggest(text, NAMES)}")
        return cls(int(match[1]), match[2].upper())

    def __str__(self) -> str:
        return f"{self.count}x{self.model}"

    @property
    def gpus(self) -> int:
        return 0 if self.model == "CPU" else self.count

    @property
    def gpu_model(self) -> str | None:
        return self.model if self.gpus else None

    def usual_size(self) -> tuple[int, int]:
        """Cores and MiB. A `local` node is scheduled as if it had these, so that a job for real nodes also fits."""
        return (self.gpus * 16, self.gpus * 128 << 10) if self.gpus else (self.count, self.count * 4 << 10)

    def require_listed(self) -> None:
        if str(self) not in NAMES:
            same_model = [name for name in NAMES if name.endswith(f"x{self.model}")]
            hint = suggest(str(self), same_model or NAMES)
            raise ValueError(f"no such instance type.{hint} Valid: {', '.join(same_model or NAMES)}.")
