"""`pip install`. Its result is the same for as long as nothing that it could pick has a new release or commit."""

import concurrent.futures
import contextlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypedDict

from tpi.files import hash_file, write_json
from tpi.formats import parsing
from tpi.formats.installed import LOCAL, Packages, Step
from tpi.node.environments import packages, pip_arguments, reuse, upstream
from tpi.node.environments.context import Context
from tpi.node.environments.install import Install, Offers, call, digest
from tpi.node.environments.pip_settings import PipSettings

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[[^]]*\])? *(?:$|[(<>=!~;])")
_PINNED = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[[^]]*\])? *\(? *===? *([\w.+!-]+) *(?:$|[);,])")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_DECLARING = ("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*requirements*.in", "requirements/*")
_INDEXES = ("--index-url", "--extra-index-url")
_FORCING = ("--force-reinstall", "--ignore-installed")
_ONLY_THE_FIRST_TIME = ("--upgrade", "--require-hashes", *_FORCING)
_LINKS, _PRE_RELEASE = "find-links", " (pre-release)"


class _Named(TypedDict):
    name: str


class _Reported(TypedDict):
    is_direct: bool
    download_info: packages.DirectUrl
    metadata: _Named


class _Report(TypedDict):
    install: list[_Reported]


class PipInstall(Install):
    """`words` are pip's arguments but `install`. Raises NotUnderstood."""

    def __init__(self, words: list[str], prefix: Path) -> None:
        self._words, self._prefix = words, prefix
        self._asked = asked = pip_arguments.parse(words)
        self._settings = PipSettings(asked, prefix)
        for file in self._settings.of_files("constraint"):
            asked.read_file(Path(file), constraining=True)
        paths = {each: path for each in asked.requirements + asked.editables if (path := _path_of(each))}
        self._files = [each for each, path in paths.items() if path.is_file()]
        folders = [each for each in asked.requirements if each in paths and each not in self._files]
        self._projects = [*folders, *(f"--editable={each}" for each in asked.editables)]
        options = [str(option) for option in asked.options if not option.is_inert]
        settings = [*self._settings.indexes(), str(self._settings.choosing())]
        groups = (options, asked.requirements, asked.editables, asked.constraints, asked.hashes, settings)
        here = os.getcwd()
        self.request = [
            "pip",
            [[each.replace(here, ".") for each in group] for group in groups],
            [_contents(path) for path in paths.values()],
        ]

    def run(self) -> int:
        return _pip(self._prefix, *self._words)

    def repeat(self, step: Step) -> int:
        pins = [pin for name, described in step["added"].items() if (pin := self._pin(name, described))]
        (file := self._prefix.with_name("pins.txt")).write_text("\n".join(pins))
        forcing = [option for option in _FORCING if self._asked.values(option)]
        if (pins or self._files) and (code := self._again("--no-deps", *forcing, f"-r{file}", *self._files)):
            return code
        return self.finish(step, is_repeat=True)

    def finish(self, step: Step, *, is_repeat: bool) -> int:
        if not self._projects:
            return 0
        # pip would follow a branch that a project requires. But only it knows where a required folder is.
        local = [described for described in step["added"].values() if described.endswith(f" @ {LOCAL}")]
        if is_repeat and len(local) <= len(self._projects + self._files):
            return self._again("--no-deps", *self._projects)
        return self._again(*(f"--constraint={file}" for file in self._asked.constraint_files), *self._projects)

    def _again(self, *words: str) -> int:
        """Run pip with this command's options. An index may have a login, and others can read a command line."""
        options = [str(each) for each in self._asked.options if each.name not in (*_ONLY_THE_FIRST_TIME, *_INDEXES)]
        main, *extra = self._settings.indexes() or [""]
        indexes = {"PIP_INDEX_URL": main, "PIP_EXTRA_INDEX_URL": " ".join(extra)}
        return _pip(self._prefix, *options, *words, variables=indexes)

    def _pin(self, name: str, described: str) -> str | None:
        version, _, origin = described.partition(" @ ")
        if not origin:
            return f"{name}=={version}"
        return None if origin == LOCAL else f"{name} @ {self._with_login(origin)}"

    def _with_login(self, url: str) -> str:
        return packages.with_login(url, " ".join(self._asked.requirements + self._asked.editables))

    # What could change its result: a package on the indexes by its name, `find-links`, and a URL.

    def sources(self, added: Packages) -> Collection[str]:
        new = [each for each in packages.distributions(self._prefix) if each.name in added]
        names = {packages.normalised(match[1]) for each in self._asked.requirements if (match := _NAMED.match(each))}
        names |= {each.name for each in new}
        names -= {packages.normalised(each.partition("[")[0]) for each in self._files}
        names -= {each.name for each in new if each.origin} | self._pinned(new, added)
        sources = {name + _PRE_RELEASE if _is_pre_release(added.get(name, "")) else name for name in names}
        sources |= {source for each in new if (source := _url_source(each.origin))}
        return sorted(sources | ({_LINKS} if self._settings.listed(_LINKS) else set()))

    def _pinned(self, new: list[packages.Distribution], added: Packages) -> set[str]:
        """The packages that can have but one version. A pin with a marker counts if that version was installed."""
        names = set()
        for requirement in self._asked.requirements + self._asked.constraints:
            if (match := _PINNED.match(requirement)) and ";" not in requirement:
                names.add(packages.normalised(match[1]))
        for requirement in (*self._asked.requirements, *(line for each in new for line in each.requirements())):
            match = _PINNED.match(requirement)
            if match and "extra" not in requirement and added.get(name := packages.normalised(match[1])) == match[2]:
                names.add(name)
        return names

    def offers(self, sources: Collection[str]) -> Offers:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            answers = {source: pool.submit(self._url_offers, source) for source in sources if "://" in source}
            offers = self._index_offers([source for source in sources if source not in answers])
            return offers | {source: answer.result() for source, answer in answers.items()}

    def _url_offers(self, source: str) -> str | None:
        url = self._with_login(source)
        if url.startswith("git+"):
            repository, _, revision = url.removeprefix("git+").rpartition("@")
            return upstream.commits(repository, revision)
        return upstream.version_of_file(upstream.fetch([url], self._settings.for_curl(), head=True)[url] or "")

    def _index_offers(self, sources: list[str]) -> Offers:
        urls = [url for source in sources for url in self._pages_of(source)]
        pages = upstream.fetch(urls, self._settings.for_curl())
        offers: Offers = {}
        for source in sources:
            pre_releases = source.endswith(_PRE_RELEASE) or source == _LINKS or self._settings.is_set("pre")
            found = [pages[url] for url in self._pages_of(source)]
            is_hidden = not any(found) and not self._settings.listed(_LINKS)  # Only pip can log in, as by a keyring.
            listed = [upstream.files_listed(page or "", pre_releases=pre_releases) for page in found]
            offers[source] = None if None in found or is_hidden else digest(listed)
        return offers

    def _pages_of(self, source: str) -> list[str]:
        if source == _LINKS:
            return self._settings.listed(_LINKS)
        return [f"{index}/{source.removesuffix(_PRE_RELEASE)}/" for index in self._settings.indexes()]


def make(words: list[str], context: Context) -> int:
    """Carry out `pip install` with these arguments, and give its exit status."""
    try:
        install = PipInstall(words, context.prefix)
    except pip_arguments.NotUnderstood:
        return _pip(context.prefix, *words)
    return reuse.make(install, context)


def _pip(prefix: Path, *words: str, variables: Mapping[str, str] = {}) -> int:
    """A pip that is too old to report ignores the variable."""
    (report := prefix.with_name("report.json")).unlink(missing_ok=True)
    variables = {"PIP_REPORT": os.environ.get("PIP_REPORT", str(report)), **variables}
    code = call(prefix / "bin/python", "-m", "pip", "install", *words, variables=variables)
    if not code:
        _note_origins(prefix, report)
    return code


def _note_origins(prefix: Path, report: Path) -> None:
    """pip notes nowhere else that what `setup.py install` has installed came from git or from a folder."""
    legacy = {each.name: each.place for each in packages.distributions(prefix) if each.place.suffix == ".egg-info"}
    with contextlib.suppress(OSError, parsing.Damaged):
        for each in parsing.loads(_Report, report.read_bytes())["install"] if legacy else []:
            if each["is_direct"] and (place := legacy.get(packages.normalised(each["metadata"]["name"]))):
                write_json(place / "direct_url.json", each["download_info"], durable=False)


def _is_pre_release(version: str) -> bool:
    return bool(re.search("[a-z]", re.sub(r"\.post\d+|\+.*", "", version)))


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
