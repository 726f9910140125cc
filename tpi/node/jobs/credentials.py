"""Which files hold credentials, and which values in them are secret. docs/environment.md describes both."""

import functools
import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tpi.files import lstat, parents, short_path
from tpi.node.jobs import patterns

LARGEST = 1 << 20  # A file that is larger is data, whatever its name.

FOLDERS = "/.aws/sso /.aws/cli/cache /.azure /.config/gcloud /.gnupg"
_FILES = """
    **/.ssh/** !**/.ssh/config !**/.ssh/known_hosts* !**/.ssh/authorized_keys !**/.ssh/*.pub
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.p12 *.pfx *.ppk
    .netrc _netrc .git-credentials .pypirc .npmrc .pgpass .s3cfg .boto .vault-token
    .env .env[._~-]* *.env .envrc !.env*example !.env*sample !.env*template !.env*dist
    !*example.env !*sample.env !*template.env
    **/.aws/credentials **/.docker/config.json **/.kube/config **/.huggingface/token **/.streamlit/secrets.toml
    **/.cache/huggingface/token **/.cache/huggingface/stored_tokens **/.dvc/config.local
    kaggle.json rclone.conf application_default_credentials.json client_secret*.json
    /.config/containers/auth.json /.config/gh/hosts.yml /.cargo/credentials*
"""

_KEY_SIZES = range(64, 32 << 10)
# Code and prose are the project's own even if they quote a key, and data sets are too many files to open.
_NOT_KEYS = tuple(
    f".{ending}"
    for ending in "py pyc pyi ipynb sh c h cc cpp hpp cu go rs js ts java md rst html css csv tsv jsonl log "  # noqa: SIM905
    "jpg jpeg JPEG png gif webp svg wav flac mp3 npy npz pt pth pkl".split()
)
_BEGIN = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_FILE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+(?:#[^\n]*+\s*+)*+"
    rb"(?:(?=-----BEGIN |Bag Attributes|Private-Key:|Certificate:).*?^%b\r?$"
    rb'|\{.*?"private_key"\s*:\s*"%b'
    rb"|apiVersion:.*?\bclient-key-data: \w"
    rb"|PuTTY-User-Key-File-|AGE-SECRET-KEY-1)" % (_BEGIN, _BEGIN),
    re.S | re.M,
)
_GIT_SETTINGS = re.compile(r"(^|/)\.git/((modules|worktrees)/.+/)?config(\.worktree)?$")
_GIT_LOGIN = re.compile(rb"https?://(?:[^/\s:@]*+:[^/\s@]++|[^/\s:@]{20,}+)@|extraheader\s*=\s*authorization", re.I)


@functools.cache
def _rules() -> tuple[list[patterns.Rule], re.Pattern[bytes], re.Pattern[bytes]]:
    """The built-in rules. Also all their names, and all their paths, as one expression each,
    since a push asks about every file.
    """
    rules = patterns.parse([*(f"{folder}/**" for folder in FOLDERS.split()), *_FILES.split()])
    return rules, *patterns.united([rule for rule in rules if not rule.negated])


def fingerprint(wanted: Sequence[str]) -> str:
    """It changes with anything that decides whether a file is one, given a job's `credential_files`."""
    expressions = [each.pattern for each in (_KEY_FILE, _GIT_SETTINGS, _GIT_LOGIN)]
    deciding = (list(wanted), LARGEST, FOLDERS, _FILES, _KEY_SIZES, _NOT_KEYS, expressions)
    return hashlib.sha256(repr(deciding).encode()).hexdigest()[:12]


def has_credential_name(path: str) -> bool:
    """Whether files of this name usually hold credentials."""
    rules, names, paths = _rules()
    encoded = os.fsencode(path)
    has_hidden_part = path.startswith(".") or "/." in path  # As every path of the list has.
    if not names.fullmatch(encoded, encoded.rfind(b"/") + 1) and not (has_hidden_part and paths.fullmatch(encoded)):
        return False
    rule = patterns.last_match(rules, path, False)
    return rule is not None and not rule.negated


def holds_a_key(path: str, content: bytes) -> bool:
    """Whether a file is a private key, or a repository's settings with a login."""
    if _GIT_SETTINGS.search(path):
        return bool(_GIT_LOGIN.search(content))
    return bool(_KEY_FILE.match(content))


class Detector:
    """Tells credential files from others.

    `wanted` are a job's `credential_files`, which have the last word. `known` are the paths of some.
    """

    def __init__(self, wanted: Sequence[str] = (), known: Collection[str] = ()) -> None:
        self._rules, self._known = patterns.parse(wanted), set(known)

    def by_settings(self, path: str) -> bool | None:
        """Whether the job says that this is one. None if it says nothing of the file, or of a folder of it."""
        if path in self._known:
            return True
        if not self._rules:
            return None
        for name in (path, *parents(path)):
            if rule := patterns.last_match(self._rules, name, name != path):
                return not rule.negated
        return None

    def matches_by_name(self, path: str, size: int) -> bool | None:
        """Whether this is one, by its name and size. None if it takes the file's content to tell."""
        if not size:
            return False
        if (declared := self.by_settings(path)) is not None:
            return declared
        if size <= LARGEST and has_credential_name(path):
            return True
        return None if size in _KEY_SIZES and not path.endswith(_NOT_KEYS) else False

    def matches(self, path: str, size: int, read: Callable[[], bytes]) -> bool:
        found = self.matches_by_name(path, size)
        return holds_a_key(path, read()) if found is None else found

    def matches_file(self, path: str, place: str) -> bool:
        """Whether the file at `place` is one. If it cannot be read, its name decides."""
        try:
            found = lstat(place)
            return stat.S_ISREG(found.st_mode) and self.matches(path, found.st_size, lambda: content_of(place))
        except OSError:
            return has_credential_name(path)


def content_of(place: str | Path) -> bytes:
    """A small file's content. If it has grown meanwhile, one byte more than LARGEST."""
    with short_path(place) as short, open(short, "rb") as file:
        return file.read(LARGEST + 1)


_SHORTEST_VALUE, _SHORTEST_IN_DOUBT = 6, 12
_NAME = re.compile(rb"""(?<![\w-])([\w-]++)["']?[ \t]*+[=:][ \t]*+""")
_VALUE = re.compile(rb""""(?P<double>(?:\\.|[^"\\]){0,9999}+)"|'(?P<single>[^']{0,9999}+)'|(?P<bare>.{0,9999})""")
_WORDS = rb"token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private)[_-]?key"
_OF_A_SECRET = re.compile(rb"(?:%b|key|pass|pwd|auth)_?\d*$" % _WORDS, re.I)  # HF_TOKEN
_IN_DOUBT = re.compile(rb"(?:%b)[_-]" % _WORDS, re.I)  # TOKEN_PROD, but also TOKEN_LIMIT
_ABOUT_A_SECRET = re.compile(rb"[_-](file|path|dir|ur[il]|name|id|type|arn|endpoint|header|env|var)$", re.I)
_END_IN_A_LIST = re.compile(rb"""["';&]|\s[\w-]++=""")  # As in a URL's query or a connection string.
_NOT_A_VALUE = re.compile(
    rb"\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\(.*"  # Another variable, or a command.
    rb"|(~|\.\.?)?(/[a-z0-9_.-]+)+/?"  # A path.
    rb"|[\[{].*[\]},]|[\[{]|<.*>"  # A list or a table, a placeholder, or a tokenizer's token.
)
_OTHER_VALUES = (
    rb"://[^/\s:@]*+:([^/\s@]++)@",
    rb"https?://([^/\s:@]{20,}+)@",
    rb"^[ \t]*+(?:default[ \t]++|(?:machine|login|account)[ \t]++\S++[ \t]++)*+password[ \t]++([^\s=:]\S*)",  # .netrc
    rb"^[^:\s]++:(?:\d+|\*):[^:\s]++:[^:\s]++:(\S+)",  # .pgpass
    rb"(?i:authorization): \w+ (\S+)",
    rb"\b((?:hf_|gh[opsu]_|github_pat_|glpat-|sk-|xox[abp]-|pypi-|npm_|AKIA|ASIA|AGE-SECRET-KEY-)[\w-]{16,})",
    rb"\A\s*+([\w.+/-]{16,}+=*+)\s*+\Z",  # A file that is one token.
)
_PRIVATE_PART = re.compile(rb"(?:%b|Private-Lines:)(.*?)(?:-----END |Private-MAC:|\Z)" % _BEGIN, re.S)


def values_in(content: bytes) -> set[bytes]:
    """The plainly secret values. A `.env` also has settings such as EPOCHS=100000, which a log must show."""
    values = set(_settings(content))
    for pattern in _OTHER_VALUES:
        values.update(re.findall(pattern, content, re.M))
    for part in _PRIVATE_PART.findall(content):
        values.update(re.findall(rb"[A-Za-z0-9+/=]{16,}", part.replace(rb"\n", b"\n")))
    return {value for value in values if len(value) >= _SHORTEST_VALUE and not _NOT_A_VALUE.fullmatch(value)}


def _settings(content: bytes) -> Iterator[bytes]:
    for match in _NAME.finditer(content):
        if _OF_A_SECRET.search(name := match[1]):
            yield from _possible_values(content, match.end())
        elif _IN_DOUBT.search(name) and not _ABOUT_A_SECRET.search(name):
            yield from (value for value in _possible_values(content, match.end()) if len(value) >= _SHORTEST_IN_DOUBT)


def _possible_values(content: bytes, start: int) -> list[bytes]:
    """What programs may take the value at `start` to be."""
    match = _VALUE.match(content, start)
    assert match  # A bare value may be empty.
    if match["bare"] is None:
        values = [match["double"] or match["single"] or b""]
    else:
        line = re.split(rb"\s#", match["bare"])[0].strip()
        values = [line, _END_IN_A_LIST.split(line, maxsplit=1)[0].strip()]
    return values + [re.sub(rb"""\\(["'\\$])""", rb"\1", value) for value in values]
