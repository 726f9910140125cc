"""pip's settings, from its files, its variables and the options of one command."""

import configparser
import os
import runpy
from pathlib import Path

from tpi.node.environments.pip_arguments import NotUnderstood, PipArguments

SYSTEM_PIP = "/usr/lib/python3/dist-packages/pip"

_PIPS_INDEXES = f"{SYSTEM_PIP}/_internal/models/index.py"
_ELSEWHERE = {"target", "prefix", "root", "dry-run", "python", "requirement"}
_CHOOSING = "no-binary only-binary prefer-binary pre no-deps find-links config-settings upgrade upgrade-strategy"


class PipSettings:
    """Raises NotUnderstood."""

    def __init__(self, asked: PipArguments, prefix: Path) -> None:
        self._asked, self._values = asked, _read(prefix)
        if _ELSEWHERE & self._values.keys():
            raise NotUnderstood

    def of_files(self, name: str) -> list[str]:
        """Or of a variable."""
        return self._values.get(name, "").split()

    def listed(self, name: str) -> list[str]:
        return self.of_files(name) + self._asked.values(f"--{name}")

    def is_set(self, flag: str) -> bool:
        return bool(self._asked.values(f"--{flag}")) or self._values.get(flag, "").lower() in ("1", "true", "yes", "on")

    def choosing(self) -> dict[str, str]:
        """Those beside the indexes that decide what pip picks, and that are no options."""
        return {name: self._values[name] for name in _CHOOSING.split() if name in self._values}

    def indexes(self) -> list[str]:
        """The main one first."""
        if self.is_set("no-index"):
            return []
        urls = [(self.listed("index-url") or [default_index()])[-1], *self.listed("extra-index-url")]
        return [url.rstrip("/") for url in urls]

    def for_curl(self) -> list[tuple[str, str]]:
        settings = {
            "cacert": self._values.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE"),
            "cert": self._values.get("client-cert"),
            "proxy": self._values.get("proxy"),
        }
        return [(name, value) for name, value in settings.items() if value]


def default_index() -> str:
    """As the node's own pip has it. Only that file of it is run, since starting pip takes most of a second."""
    try:
        return str(runpy.run_path(_PIPS_INDEXES)["PyPI"].simple_url)
    except (OSError, KeyError):
        raise NotUnderstood from None


def _read(prefix: Path) -> dict[str, str]:
    config, personal = configparser.RawConfigParser(), os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    folders = ("/etc/xdg/pip", "/etc", "~/.pip", f"{personal}/pip", prefix)
    files = [os.path.expanduser(f"{folder}/pip.conf") for folder in folders]
    try:
        config.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
    except (configparser.Error, UnicodeError):
        raise NotUnderstood from None
    pairs = [pair for section in ("global", "install") if section in config for pair in config.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}
