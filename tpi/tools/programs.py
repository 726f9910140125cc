"""Installing a Go program into the cache: its makers' release, else a build from its modules."""

import http.client
import platform
import shutil
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from tpi import paths, text
from tpi.errors import TpiError
from tpi.files import CHUNK, hash_file, locked
from tpi.text import Say
from tpi.tools import steps


class _Unavailable(Exception):
    """A release cannot be fetched, so the program has to be built."""


def machine() -> str:
    """This machine's architecture, by Go's name for it."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def install(folder: Path, download: Callable[[Path], None], build: Callable[[Path, str], None]) -> None:
    """Make `folder` of the cache, whole or not at all, by `download` or else by `build`.

    Either fills `bin` in the folder that it is given. `build` is also told why there was no download.
    """
    paths.cache().mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(folder.name + ".lock")), tempfile.TemporaryDirectory(dir=paths.cache()) as temporary:
        if folder.exists():
            return
        work = Path(temporary)
        (work / "bin").mkdir()
        try:
            if steps.from_source():
                raise _Unavailable("TPI_FROM_SOURCE is set")
            download(work)
        except _Unavailable as cause:
            build(work, str(cause))
        (work / "bin").rename(folder)


def download(work: Path, base: str, name: str, checksums: str, program: str, say: Say) -> None:
    """Fetch the archive `name` from the URL `base`, check it, and put its files in `work`/bin."""
    _fetch(f"{base}/{checksums}", work / "checksums", say)
    _fetch(f"{base}/{name}", work / name, say)
    published = [line.split() for line in (work / "checksums").read_text(errors="replace").splitlines()]
    if [hash_file(work / name)[1], name] not in published:
        raise TpiError(f"{base}/{name} does not match its published checksum, and was not installed.")
    with tarfile.open(work / name) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                with (target := work / "bin" / Path(member.name).name).open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755)
    if not (work / "bin" / program).exists():
        raise TpiError(f"{base}/{name} holds no `{program}`.")


def _fetch(url: str, target: Path, say: Say) -> None:
    reported = time.monotonic()
    try:
        with urllib.request.urlopen(url, timeout=20) as response, target.open("wb") as file:
            while chunk := response.read(CHUNK):
                file.write(chunk)
                if time.monotonic() - reported > 3:
                    reported = time.monotonic()
                    say(f"  {text.size(file.tell())} of {text.size(file.tell() + (response.length or 0))}")
    except (OSError, http.client.HTTPException) as error:
        raise _Unavailable(f"its release could not be fetched: {getattr(error, 'reason', error)}") from None


def require_go(title: str, why: str) -> None:
    if not shutil.which("go"):
        raise TpiError(
            f"Cannot install {title}: {why}, and there is no `go` to build it with. "
            f"Install {title} or Go, and run `tpi setup` again."
        )


def build(
    work: Path,
    title: str,
    package: str,
    version: str,
    say: Say,
    *,
    link_flags: str = "",
    system: str = "",
    own_main: str = "",
) -> None:
    """Compile a Go package into `work`/bin.

    With `own_main`, the program of that name is the main.go in `work`, and `package` is what that imports.
    """
    # In a module of our own, because `go install` refuses one that has replace directives.
    (work / "go.mod").write_text("module tpi/build\n")
    # The compiler spends much of its time collecting garbage, unless it is told that there is room.
    variables = {"CGO_ENABLED": "0", "GOWORK": "off", "GOOS": system, "GOGC": "400", "GOMEMLIMIT": "3GiB"}
    if own_main:  # That is a provider's plugin, which is huge and mostly waits for a server, so it is not optimised.
        get, compiler, target = ["get"], "-N -l -dwarf=false", "."
    else:
        get, compiler, target = ["get", "-tool"], "-dwarf=false", package
    flags = ["-v", "-buildvcs=false", "-o", f"bin/{own_main}", f"-gcflags=all={compiler}"]
    flags += ["-ldflags", f"-s -w {link_flags}"]
    steps.run(f"Fetching {title}'s modules", ["go", *get, f"{package}@v{version}"], say, cwd=work, variables=variables)
    steps.run(f"Compiling {title}", ["go", "build", *flags, target], say, cwd=work, variables=variables)
