"""Which system a node has."""

from pyinfra.api import FactBase

from tpi.spec import systems


class SystemId(FactBase[str]):
    """Such as `debian 13`."""

    @staticmethod
    def default() -> str:
        return systems.DEFAULT.id

    def command(self) -> str:
        return systems.IDENTIFY

    def process(self, output: list[str]) -> str:
        return output[-1]
