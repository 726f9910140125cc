"""Asking package indexes, git repositories and web servers what they offer now. Each answer is only compared."""

import html
import itertools
import json
import os
import re
import subprocess
import tempfile
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path

from tpi.files import hash_file
from tpi.node.environments.install import digest

_TIMEOUT = 20
_ABSENT = ("401", "403", "404", "410")  # How indexes say that they lack a package.
_PRE_RELEASE = re.compile(r"-\d+(\.\d+)*\.?(a|b|rc|dev)\d")


def local_path(url: str) -> Path | None:
    """The file or folder that a URL or a path names, unless it is on another machine."""
    parts = urllib.parse.urlsplit(url)
    return Path(urllib.parse.unquote(parts.path)) if parts.scheme == "file" else None if parts.scheme else Path(url)


def fetch(
    urls: Sequence[str], settings: Iterable[tuple[str, str]] = (), *, head: bool = False
) -> dict[str, str | None]:
    """Each URL's text, or its headers. That is empty if there is no such page, and None if there is no answer.

    `settings` are curl's. Like the URLs, which may hold a login, they stay off its command line.
    """
    pages: dict[str, str | None] = {url: _read(path) for url in urls if (path := local_path(url))}
    if not (remote := [url for url in urls if url not in pages]):
        return pages
    with tempfile.TemporaryDirectory() as folder:
        files = [pair for number, url in enumerate(remote) for pair in (("url", url), ("output", f"{folder}/{number}"))]
        config = "".join(
            f"{name} = {json.dumps(value)}\n" if value else f"{name}\n" for name, value in (*settings, *files)
        )
        command = ["/usr/bin/curl", "--disable", "--silent", "--location", "--parallel", "--compressed", "--globoff"]
        command += ["--netrc-optional", "--connect-timeout", "10", "--max-time", str(_TIMEOUT), "--config", "-"]
        command += ["--header", "Accept: text/html", "--header", "Cache-Control: max-age=0"]
        command += ["--write-out", r"%{urlnum} %{exitcode} %{http_code}\n", *(["--head"] if head else [])]
        done = subprocess.run(command, input=config, capture_output=True, text=True, env=_for_system_programs())
        pages |= dict.fromkeys(remote)
        for number, error, status in map(str.split, done.stdout.splitlines()):
            if error == "0" and status in ("200", *_ABSENT):
                pages[remote[int(number)]] = _read(Path(folder, number)) if status == "200" else ""
    return pages


def _for_system_programs() -> dict[str, str]:
    """A job's own libraries, such as conda's, can break the system's curl and git."""
    return {name: value for name, value in os.environ.items() if name not in ("LD_LIBRARY_PATH", "LD_PRELOAD")}


def _read(path: Path) -> str:
    """A folder reads as a page that links to its files. Their contents count, since such a file may be built anew."""
    if not path.is_dir():
        return path.read_text(errors="replace") if path.is_file() else ""
    if (path / "index.html").is_file():
        return _read(path / "index.html")
    files = sorted(file for file in path.iterdir() if file.is_file())
    return "".join(f"<a href>{html.escape(file.name)} {hash_file(file)[1]}</a>" for file in files)


def files_listed(page: str, *, pre_releases: bool) -> list[str]:
    """The files on an index's page that have not been yanked. Their URLs do not count: some are signed anew."""
    links = page.replace("</A", "</a").split("</a")[:-1]  # A regular expression takes several times as long.
    names = (link[link.rfind(">") + 1 :].strip() for link in links if "data-yanked" not in link)
    return sorted(names if pre_releases else itertools.filterfalse(_PRE_RELEASE.search, names))


def version_of_file(headers: str) -> str | None:
    """From the headers of a download, the last of which follow any redirect."""
    last = headers.strip().rpartition("\n\n")[2]
    return (
        digest(sorted(found)) if (found := re.findall(r"^(?:etag|last-modified): *(.*)", last, re.I | re.M)) else None
    )


def commits(url: str, revision: str) -> str | None:
    """What a branch or a tag of a git repository is at."""
    variables = _for_system_programs() | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        command = ["git", "ls-remote", "--", url, revision]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=variables, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else digest(done.stdout.decode(errors="replace"))
