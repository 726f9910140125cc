"""The Python packages that only one provider needs."""

import importlib.util

from tpi.errors import TpiError


def require(provider: str) -> None:
    """Raise unless the provider's Pulumi package is installed."""
    if not importlib.util.find_spec(f"pulumi_{provider}"):
        raise TpiError(
            f"The `{provider}` provider needs one more package: `pip install pulumi-{provider}`, beside tpi."
        )
