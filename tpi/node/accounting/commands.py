"""`tpi-node accounting STEP`."""

from collections.abc import Callable

from tpi.node.accounting import startup

STEPS: dict[str, Callable[..., None]] = {
    "before-mariadb": startup.before_mariadb,
    "before-slurmdbd": startup.before_slurmdbd,
    "after-slurmdbd": startup.after_slurmdbd,
}
