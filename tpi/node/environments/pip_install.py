"""`pip install`. Its result is the same for as long as nothing that it could pick has a new release or commit."""

import concurrent.futures
import configparser
import os
import re
import urllib.parse
from collections.abc import Collection
from pathlib import Path

from tpi.files import hash_file
from tpi.formats.installed import LOCAL, Packages, Step
from tpi.node.environments import packages, pip_arguments, reuse, upstream
from tpi.node.environments.context import Context
from tpi.node.environments.install import Install, Offers, call, digest

_DEFAULT_INDEX = "https://index.invalid/simple"
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[[^]]*\])? *(?:$|[(<>=!~;])")
_PINNED = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[[^]]*\])? *\(? *===? *([\w.+!-]+) *(?:$|[);,])")
_URL = re.compile(r"[a-z][a-z0-9+]*://[^\s;]+")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_DECLARING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*.txt")
_ONLY_THE_FIRST_TIME = ("--upgrade", "--force-reinstall", "--ignore-installed", "--require-hashes")
_LINKS = "find-links"


class PipInstall(Install):
    """`words` are pip's arguments but `install`. Raises NotUnderstood."""

    def __init__(self, words: list[str], prefix: Path) -> None:
        self._words, self._prefix = words, prefix
        self._asked = asked = pip_arguments.parse(words)
        self._settings = _settings(prefix)
        if {"target", "prefix", "root", "dry-run", "python", "requirement"} & self._settings.keys():
            raise pip_arguments.NotUnderstood
        paths = {each: path for each in asked.requirements + asked.editables if (path := _path_of(each))}
        self._files = [each for each, path in paths.items() if path.is_file()]
        self._folders = [each for each in asked.requirements if each in paths and each not in self._files]
        self._projects = [*self._folders, *(f"--editable={each}" for each in asked.editables)]
        here = os.getcwd()
        self.request = [
            "pip",
            [str(option).replace(here, ".") for option in asked.options if not option.is_inert],
            [
                each.replace(here, ".")
                for each in (*asked.requirements, "-e", *asked.editables, "-c", *asked.constraints)
            ],
            [asked.hashes, *map(_contents, paths.values())],
            [self._indexes(), self._settings.get("no-binary"), self._settings.get("only-binary")],
        ]

    def run(self) -> int:
        return _pip(self._prefix, *self._words)

    def repeat(self, step: Step) -> int:
        cloned = [packages.without_secrets(url) for each in self._asked.editables for url in _URL.findall(each)]
        pins = [self._pin(name, described) for name, described in step["added"].items()]
        wanted = [pin for pin in pins if pin and not any(url.partition("@")[0] in pin for url in cloned)] + self._files
        return (wanted and _pip(self._prefix, *self._options(), "--no-deps", *wanted)) or self.finish(step)

    def finish(self, step: Step) -> int:
        constraints = (f"--constraint={file}" for file in self._asked.constraint_files)
        return _pip(self._prefix, *self._options(), *constraints, *self._projects) if self._projects else 0

    def _options(self) -> list[str]:
        return [str(option) for option in self._asked.options if option.name not in _ONLY_THE_FIRST_TIME]

    def _pin(self, name: str, described: str) -> str | None:
        version, _, origin = described.partition(" @ ")
        return None if origin == LOCAL else f"{name} @ {self._with_login(origin)}" if origin else f"{name}=={version}"

    def _with_login(self, url: str) -> str:
        """A recorded URL as this command has it, which may be with a login or a signature."""
        bare = urllib.parse.urlsplit(url)
        for given in _URL.findall(" ".join(self._asked.requirements + self._asked.editables)):
            parts = urllib.parse.urlsplit(given)
            if (parts.hostname, parts.path.partition("@")[0]) == (bare.hostname, bare.path.partition("@")[0]):
                return bare._replace(netloc=parts.netloc, query=parts.query).geturl() if bare.netloc else url
        return url

    # What could change its result: a package on the indexes by its name, `find-links`, and a URL.

    def sources(self, added: Packages) -> Collection[str]:
        new = [each for each in packages.distributions(self._prefix) if each.name in added]
        names = {packages.normalised(match[1]) for each in self._asked.requirements if (match := _NAMED.match(each))}
        names -= {packages.normalised(each.partition("[")[0]) for each in self._files}
        names |= {each.name for each in new if not each.origin}
        names -= {each.name for each in new if each.origin}
        for requirement in self._asked.requirements + self._asked.constraints:
            if (match := _PINNED.match(requirement)) and ";" not in requirement:
                names.discard(packages.normalised(match[1]))
        for requirement in (*self._asked.requirements, *(line for each in new for line in each.requirements())):
            match = _PINNED.match(requirement)
            if match and "extra" not in requirement and added.get(packages.normalised(match[1])) == match[2]:
                names.discard(packages.normalised(match[1]))
        sources = {
            f"{name} (pre-release)" if re.search("[a-z]", _public(added.get(name, ""))) else name for name in names
        }
        sources |= {source for each in new if (source := _url_source(each.origin))}
        return sorted(sources | ({_LINKS} if self._links() else set()))

    def offers(self, sources: Collection[str]) -> Offers:
        urls = [source for source in sources if "://" in source]
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            answers = pool.map(self._url_offers, urls)
            return self._index_offers([source for source in sources if source not in urls]) | dict(
                zip(urls, answers, strict=True)
            )

    def _url_offers(self, source: str) -> str | None:
        url = self._with_login(source)
        if url.startswith("git+"):
            repository, _, revision = url.removeprefix("git+").rpartition("@")
            return upstream.commits(repository, revision)
        return upstream.version_of_file(upstream.fetch([url], self._curl_settings(), head=True)[url] or "")

    def _index_offers(self, sources: list[str]) -> Offers:
        wanted = {
            source: self._links()
            if source == _LINKS
            else [f"{index}/{source.split()[0]}/" for index in self._indexes()]
            for source in sources
        }
        pages = upstream.fetch([url for urls in wanted.values() for url in urls], self._curl_settings())
        offers: Offers = {}
        for source, urls in wanted.items():
            pre_releases = " " in source or source == _LINKS or self._is_set("pre")
            found = [pages[url] for url in urls]
            is_hidden = not any(found) and not self._links()  # Only pip can log in, as through a keyring.
            listed = [upstream.files_listed(page or "", pre_releases=pre_releases) for page in found]
            offers[source] = None if None in found or is_hidden else digest(listed)
        return offers

    # pip's settings.

    def _is_set(self, flag: str) -> bool:
        return bool(self._asked.values(f"--{flag}")) or self._settings.get(flag, "").lower() in (
            "1",
            "true",
            "yes",
            "on",
        )

    def _listed(self, name: str) -> list[str]:
        return self._settings.get(name, "").split() + self._asked.values(f"--{name}")

    def _indexes(self) -> list[str]:
        urls = [[_DEFAULT_INDEX, *self._listed("index-url")][-1], *self._listed("extra-index-url")]
        return [] if self._is_set("no-index") else [url.rstrip("/").replace(os.getcwd(), ".") for url in urls]

    def _links(self) -> list[str]:
        return self._listed("find-links")

    def _curl_settings(self) -> list[tuple[str, str]]:
        settings = {"cacert": os.environ.get("REQUESTS_CA_BUNDLE")}
        for of_curl, of_pip in (("cacert", "cert"), ("cert", "client-cert"), ("proxy", "proxy")):
            settings[of_curl] = self._settings.get(of_pip) or settings.get(of_curl)
        return [(name, value) for name, value in settings.items() if value]


def make(words: list[str], context: Context) -> int:
    """Carry out `pip install` with these arguments, and give its exit status."""
    try:
        install = PipInstall(words, context.prefix)
    except pip_arguments.NotUnderstood:
        return _pip(context.prefix, *words)
    return reuse.make(install, context)


def _pip(prefix: Path, *words: str) -> int:
    return call(prefix / "bin/python", "-m", "pip", "install", *words)


def _public(version: str) -> str:
    return re.sub(r"\.post\d+|\+.*", "", version)


def _url_source(origin: packages.DirectUrl) -> str | None:
    """The URL that a package came from, unless that can give nothing else, or is a file whose contents count."""
    url = packages.without_secrets(origin.get("url", ""))
    if commit := origin.get("vcs_info"):
        revision = commit.get("requested_revision") or "HEAD"
        return None if commit.get("commit_id", "").startswith(revision) else f"{commit.get('vcs')}+{url}@{revision}"
    return url if url.startswith("http") else None


def _path_of(requirement: str) -> Path | None:
    """The folder or the file that a requirement names."""
    name = re.sub(r"^[\w.\[\], -]+@ *(?=file:)|(\[[^]]*\])? *([;#].*)?$", "", requirement)
    is_path = name.startswith((".", "file:")) or "/" in name or name.endswith(_ARCHIVES)
    path = upstream.local_path(name) if is_path else None
    return path if path and path.exists() else None


def _contents(path: Path) -> list[str]:
    """Of an archive, or of the files in which a project says what it needs."""
    files = [path] if path.is_file() else sorted(file for pattern in _DECLARING for file in path.glob(pattern))
    return [hash_file(file)[1] for file in files if file.is_file()]


def _settings(prefix: Path) -> dict[str, str]:
    """From pip's files and variables."""
    config, personal = configparser.RawConfigParser(), os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    folders = ("/etc/xdg/pip", "/etc", "~/.pip", f"{personal}/pip", prefix)
    files = [os.path.expanduser(f"{folder}/pip.conf") for folder in folders]
    try:
        config.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
    except (configparser.Error, UnicodeError):
        raise pip_arguments.NotUnderstood from None
    pairs = [pair for section in ("global", "install") if section in config for pair in config.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}
