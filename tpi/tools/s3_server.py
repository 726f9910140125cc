"""Versity's S3 gateway, which serves a bucket on this machine from inside a container."""

from pathlib import Path

from tpi import paths
from tpi.text import Say
from tpi.tools import programs

VERSION = "1.8.0"
RELEASES = "https://github.com/versity/versitygw/releases/download"


def ensure(say: Say = lambda _: None) -> Path:
    """Install the program, built for Linux, if it is missing. Gives its path."""
    program = paths.cache() / f"versitygw-{VERSION}" / "versitygw"

    def download(work: Path) -> None:
        say(f"Downloading versitygw {VERSION}…")
        archive = f"versitygw_v{VERSION}_Linux_{programs.machine().replace('amd64', 'x86_64')}.tar.gz"
        programs.download(work, f"{RELEASES}/v{VERSION}", archive, "checksums.txt", program.name, say)

    def build(work: Path, why: str) -> None:
        programs.require_go("versitygw", why)
        programs.build(work, "versitygw", "github.com/versity/versitygw/cmd/versitygw", VERSION, say, system="linux")

    if not program.exists():
        programs.install(program.parent, download, build)
    return program
