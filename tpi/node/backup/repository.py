"""A cluster's restic repository, and the index and password that lie beside it in the bucket."""

import contextlib
import io
import json
import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TypedDict, TypeVar

from tpi import __version__
from tpi.errors import TpiError
from tpi.formats import layout, parsing
from tpi.formats.backup import FOLDER, FORMAT, INDEX, PASSWORD, REPOSITORY, Backup, BackupIndex
from tpi.formats.descriptor import Descriptor
from tpi.node.backup import UNDECODABLE
from tpi.node.storage.private_bucket import Bucket
from tpi.node.system import stderr

log = logging.getLogger(__name__)

T = TypeVar("T")

# restic sees the state volume here, in a mount of its own in which the kernel follows no symlink. Otherwise a user
# could swap a folder for a link while restic is in it, and get anyone's files in their own backup.
_VIEW = layout.BACKUP_TASKS / "state"
_IN_THE_VIEW = f"""
mkdir -p {_VIEW}
mount --no-mtab --bind {layout.STATE} {_VIEW}
mount --no-mtab --internal-only --options remount,bind,nosymfollow {_VIEW}
cd {_VIEW}
[ ! -d runtime/current ] || {{ echo "Backups need the mount option nosymfollow, of Linux 5.10." >&2; exit 1; }}
exec "$@"
"""
_SOME_UNREAD = 3  # restic's exit status for a snapshot that lacks files.
_PATTERNS_AT_ONCE = 400  # restic takes those to restore only as arguments.
_NAMED_BY_CONTENT = re.compile(r"(data/\w\w|index|snapshots|keys)/[0-9a-f]{64}")


class _Header(TypedDict):
    """What the index keeps in every later format."""

    format: int


class _UnreadMessage(TypedDict):
    """What `restic backup --json` says of a file that it cannot read."""

    item: str


class _SummaryMessage(TypedDict):
    """What it says last."""

    snapshot_id: str
    data_added: int


def pattern(path: str) -> str:
    """restic's pattern for this path alone. A file of patterns has its spaces trimmed and its variables expanded."""
    special = {"\n": "[\t-\v]", "\r": "[\f-\x0e]", "$": "[$]", UNDECODABLE: "?"}
    return re.sub(rf"[][*?\\$\s{UNDECODABLE}]", lambda found: special.get(found[0]) or f"[\\{found[0]}]", path)


class Repository:
    """The repository of the cluster with this UUID, which may be another than this one."""

    def __init__(self, bucket: Bucket, uuid: str, password: str) -> None:
        self._bucket, self._folder = bucket, f"{FOLDER}/{uuid}"
        self._environment = bucket.environment | {
            "RESTIC_REPOSITORY": f"rclone:{bucket.remote}/{self._folder}/{REPOSITORY}",
            "RESTIC_PASSWORD": password,
            "RESTIC_CACHE_DIR": str(layout.BACKUP_CACHE),
        }

    @classmethod
    def own(cls, cluster: Descriptor) -> "Repository":
        """The cluster's own, made if it is new. The password is in the bucket before anything depends on it."""
        bucket, folder = Bucket(cluster, "backup"), f"{FOLDER}/{cluster.uuid}"
        there = _names(bucket, folder, "--max-depth=2")
        exists = f"{REPOSITORY}/config" in there
        if PASSWORD not in there:
            if exists:
                raise TpiError(f"{folder}/{PASSWORD} is gone from the bucket. Put it back, or remove {folder}")
            bucket.put(f"{folder}/{PASSWORD}", io.BytesIO(os.urandom(32).hex().encode()))
        repository = cls(bucket, cluster.uuid, _content(bucket, f"{folder}/{PASSWORD}").decode().strip())
        repository._call("unlock" if exists else "init")  # It removes only the locks of processes that have gone.
        return repository

    def index(self) -> list[Backup]:
        """The backups that are listed, oldest first."""
        if INDEX not in _names(self._bucket, self._folder, "--max-depth=1"):
            return []
        content = _content(self._bucket, f"{self._folder}/{INDEX}")
        try:
            if parsing.loads(_Header, content, INDEX)["format"] > FORMAT:
                raise TpiError(f"its bucket has backups of a later tpi than {__version__}")
            return parsing.loads(BackupIndex, content, INDEX)["backups"]
        except parsing.Damaged as error:
            log.error("%s", error)
            advice = "Put it back, or remove it to begin a new list"
            raise parsing.Damaged(f"{self._folder}/{INDEX} is damaged. {advice}") from None

    def publish(self, cluster: Descriptor, backups: list[Backup]) -> None:
        index = BackupIndex(format=FORMAT, cluster=cluster.id, provider=cluster.provider, backups=backups)
        self._bucket.put(f"{self._folder}/{INDEX}", io.BytesIO(json.dumps(index).encode()))

    def _run(self, arguments: Sequence[str], output: IO[bytes], errors: IO[bytes], in_the_view: bool = False) -> int:
        command = ["restic", *arguments]
        if in_the_view:
            command = ["unshare", "--mount", "--propagation=slave", "sh", "-ec", _IN_THE_VIEW, "sh", *command]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=self._environment)
        output.seek(0)
        return done.returncode

    @contextlib.contextmanager
    def _output(self, *arguments: str, in_the_view: bool = False) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            if self._run(arguments, output, errors, in_the_view):
                raise _failure(arguments[0], errors)
            yield output

    def _call(self, *arguments: str, in_the_view: bool = False) -> bytes:
        with self._output(*arguments, in_the_view=in_the_view) as output:
            return output.read()

    def snapshots(self) -> set[str]:
        """The snapshots' short ids, which is all that restic 0.14 gives of a new one."""
        return {name[:8] for name in self._call("list", "snapshots", "--no-lock", "--quiet").decode().split()}

    def save(self, paths: list[str], left_out: list[str], *options: str) -> tuple[str, int, list[str]]:
        """Make a snapshot of paths on the state volume. Gives its id, its new bytes and what could not be read."""
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
            wanted, unwanted = Path(folder, "wanted"), Path(folder, "unwanted")
            wanted.write_bytes(b"".join(os.fsencode(path) + b"\0" for path in paths))
            unwanted.write_bytes(b"".join(os.fsencode(f"{_VIEW}/{pattern(path)}\n") for path in left_out))
            lists = [f"--files-from-raw={wanted}", f"--exclude-file={unwanted}"]
            with Path(folder, "errors").open("w+b") as errors:
                code = self._run(["backup", "--json", "--quiet", *lists, *options], output, errors, in_the_view=True)
                if code not in (0, _SOME_UNREAD):
                    raise _failure("backup", errors)
                errors.seek(0)
                unread = [each["item"].removeprefix(f"{_VIEW}/") for each in _messages(_UnreadMessage, errors, "error")]
            summaries = _messages(_SummaryMessage, output, "summary")
        if len(summaries) != 1:
            raise TpiError("restic backup: it did not name one snapshot")
        summary = summaries[0]
        # What was deleted while restic was on its way to it is no loss.
        return summary["snapshot_id"][:8], summary["data_added"], list(filter(_is_there, dict.fromkeys(unread)))

    def read_back(self, known: set[str]) -> tuple[set[str], set[str]]:
        """The sound files and the damaged. Each that is not `known` is downloaded, and its name must be its SHA-256."""
        folder = f"{self._folder}/{REPOSITORY}"
        files = {f"{folder}/{name}": name for name in _names(self._bucket, folder) if _NAMED_BY_CONTENT.fullmatch(name)}
        sound = known & files.keys()
        if new := [name for key, name in files.items() if key not in sound]:
            with self._bucket.rclone("hashsum sha256", f"{folder}/", "--download", "--files-from-raw=-") as process:
                lines = process.communicate("\n".join(new).encode())[0].decode().splitlines()
            sound |= {f"{folder}/{name}" for digest, name in map(str.split, lines) if name.endswith(f"/{digest}")}
        return sound, files.keys() - sound

    def check(self) -> None:
        """Raise unless the bucket has every part of every snapshot."""
        self._call("check", "--with-cache", "--quiet")

    def forget(self, snapshots: set[str]) -> None:
        self._call("forget", "--prune", "--quiet", *snapshots)

    # These take no lock, since another cluster's repository may be read-only.

    def listing(self, snapshot: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A line of JSON for each entry, parents first."""
        return self._output("ls", "--json", "--no-lock", "--", snapshot)

    def restore(self, snapshot: str, paths: list[str], target: Path) -> None:
        """Fetch these paths of a snapshot. Each file is read again afterwards, and compared."""
        options = ["--no-lock", "--verify", "--quiet", f"--target={target.relative_to(layout.STATE)}"]
        for start in range(0, len(paths), _PATTERNS_AT_ONCE):
            wanted = (f"--include=/{pattern(path)}" for path in paths[start : start + _PATTERNS_AT_ONCE])
            self._call("restore", *options, *wanted, "--", snapshot, in_the_view=True)


def _names(bucket: Bucket, folder: str, *options: str) -> set[str]:
    with bucket.rclone("lsf", f"{folder}/", "--recursive", "--files-only", *options) as process:
        return set(process.communicate()[0].decode().splitlines())


def _content(bucket: Bucket, key: str) -> bytes:
    with bucket.rclone("cat", key) as process:
        return process.communicate()[0]


def _messages(shape: type[T], lines: IO[bytes], kind: str) -> list[T]:
    start = b'{"message_type":"%b"' % kind.encode()
    return [parsing.loads(shape, line[line.index(start) :], "A message of restic's") for line in lines if start in line]


def _is_there(path: str) -> bool:
    try:
        os.lstat(layout.STATE / path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _failure(verb: str, errors: IO[bytes]) -> TpiError:
    """An error with restic's last word. All that it said goes to the journal."""
    errors.seek(0)
    output = errors.read().decode(errors="replace")
    log.error("restic %s failed:\n%s", verb, output)
    fatal = re.findall(r"^Fatal: (.*)", output, re.M)
    return TpiError(f"restic {verb}: {fatal[-1] if fatal else stderr.last_line(errors) or 'it was killed'}")
