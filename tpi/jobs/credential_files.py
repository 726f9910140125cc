"""The files of a project that hold credentials. They travel beside the snapshot, as secrets do."""

import os
import stat
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tpi import text
from tpi.errors import BadInput
from tpi.files import is_inside
from tpi.formats.job_files import FileEntry, Listing
from tpi.jobs import fetch
from tpi.jobs.places import Places
from tpi.jobs.walk import unreadable
from tpi.node.jobs import credentials
from tpi.node.jobs.job_secrets import SecretFile
from tpi.remote import ssh

MOST_BYTES = 16 << 20  # Of all together. Every worker holds them in memory.
_MOST_NAMED = 10


def named(paths: Collection[str]) -> str:
    """These paths, or the first of them, for a message."""
    return text.some(map(text.path, sorted(paths)), _MOST_NAMED)


def _read(place: str, path: str) -> SecretFile:
    content, found = credentials.content_of(place), os.stat(place)
    if len(content) > credentials.LARGEST:
        raise BadInput(
            f"credential_files: {text.path(path)} has {text.size(found.st_size)}, and the most for such a file is "
            f"{text.size(credentials.LARGEST)}. Narrow the pattern."
        )
    return SecretFile(content, bool(found.st_mode & stat.S_IXUSR), found.st_mtime_ns)


class CredentialCollector:
    """Collects the credential files during a walk of the project.

    `held` are files that are in memory, for which the folder has empty stand-ins.
    """

    def __init__(
        self, root: Path, wanted: Sequence[str] = (), held: Mapping[str, SecretFile] = {}, places: Places | None = None
    ) -> None:
        self._places = places or Places(root)
        self._root, self._detector, self._held = root, credentials.Detector(wanted), held
        self.files: dict[str, SecretFile] = {}
        self.linked: set[str] = set()  # What a symlink such as `.env` leads to, whatever its own name.
        self.fingerprint = credentials.fingerprint(wanted)
        self._size = 0

    def expects(self, path: str) -> bool:
        """Whether this is one for a reason that `fingerprint` does not cover."""
        return path in self._held or path in self.linked

    def matches_by_name(self, path: str, size: int) -> bool | None:
        """Whether this is one, by its name and size. None if it takes the file's content to tell."""
        return self.expects(path) or self._detector.matches_by_name(path, size)

    def takes(self, path: str, size: int) -> bool:
        """Keep a file if it holds credentials, and give whether it does."""
        if (is_one := self.matches_by_name(path, size)) is False:
            return False
        try:
            file = self._held.get(path) or _read(self._places.of(path), path)
        except FileNotFoundError:
            return False
        except OSError as error:
            raise unreadable(error) from None
        if not is_one and not credentials.holds_a_key(path, file.content):
            return False
        if path not in self.files:
            self._size += len(file.content)
        self.files[path] = file
        if self._size > MOST_BYTES:
            raise BadInput(
                f"The files that hold credentials have more than {text.size(MOST_BYTES)}: {named(self.files)}. "
                'Add some to `ignore`, or say which hold none, as in `credential_files = ["!tests/"]`.'
            )
        return True

    def follow(self, link: str) -> None:
        """If a symlink has a credential file's name, count what it leads to as one."""
        if not self._detector.matches_by_name(link, 1):
            return
        real = Path(os.path.realpath(self._root / link))
        if real.is_relative_to(self._root) and real.is_file() and 0 < real.stat().st_size <= credentials.LARGEST:
            path = str(real.relative_to(self._root))
            if self._detector.by_settings(path) is not False:
                self.linked.add(path)

    def note(self) -> str:
        return f"Sending as secrets, which are not kept after the job: {named(self.files)}."


def read_current(folder: Path | None, paths: Collection[str]) -> dict[str, SecretFile]:
    """Read those of these files that the folder has now. As in a push, no symlink is followed out of it."""
    if folder is None:
        return {}
    root, files = folder.resolve(), {}
    for path in filter(is_inside, paths):
        if os.path.isfile(root / path) and (root / path).resolve().is_relative_to(root):
            try:
                files[path] = _read(f"{root}/{path}", path)
            except OSError as error:
                raise unreadable(error) from None
    return files


def why_lacking(folder: Path | None) -> str:
    return f"{folder} lacks that" if folder else "this machine has no folder that the job was pushed from"


def in_listing(route: ssh.Route, job: str, listing: Listing) -> set[str]:
    """The paths that no page and no diff may show. If the listing does not tell, its small files are read."""
    found = set(listing.get("credential_files", ()))
    is_screened, detector, doubtful = listing.get("screened"), credentials.Detector(), list[FileEntry]()
    if is_screened and listing["area"] == "uploads":
        return found
    for entry in listing["entries"]:
        if "link" in entry:
            continue
        is_one = detector.matches_by_name(entry["path"], entry["size"])
        if is_one:
            found.add(entry["path"])
        elif is_one is None and not is_screened:
            doubtful.append(entry)
    if doubtful:
        with fetch.begin(route, job, listing["area"], doubtful) as stream:
            for entry in doubtful:
                if credentials.holds_a_key(entry["path"], fetch.whole_file(stream)):
                    found.add(entry["path"])
    return found
