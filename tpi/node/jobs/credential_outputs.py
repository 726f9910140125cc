"""Keeping credentials from being saved with a job's outputs, where the job has not asked for just that."""

import functools
import os
import re

from tpi.files import parents
from tpi.formats.job_record_parts import Credentials
from tpi.node.jobs import credentials, job_secrets, patterns
from tpi.node.jobs.workdirs import WorkingFolder

REASON = "it holds credentials. Pull it by its path, or name it in `outputs`"


def _lines(content: bytes) -> set[bytes]:
    """A file's lines, less the first and last of a key, which all keys have."""
    return {line for line in content.splitlines() if line.strip() and not line.startswith(b"-----")}


class CredentialFilter:
    """Decides which of the files that a job's `outputs` match are kept from being saved."""

    def __init__(self, first: WorkingFolder, wanted: list[str]) -> None:
        self._first, self._job = first, first.record.read(Credentials)
        self._detector, self.sent = job_secrets.detector_of(self._job), set(self._job.get("credential_files", ()))
        rules = [rule for rule in patterns.parse(wanted) if not rule.negated]
        self._naming = [rule for rule in rules if not re.search(r"[*?[]", rule.text.rpartition("/")[2])]
        self._narrow = [rule for rule in rules if rule.text.strip("*?./ ")]  # Not `**`, `/*` or `.*`.

    def withholds(self, work: WorkingFolder, path: str, place: str) -> bool:
        """Whether to leave a file out. A key that the job made is kept, if a pattern such as `certs/` asks for it."""
        real = place.removeprefix(f"{work.folder}/")  # It differs from `path` behind a symlink.
        if real in work.credentials and not work.owns(real):
            return True
        if patterns.last_match(self._naming, path, False):
            return False
        if not any(self._detector.matches_file(name, place) for name in {path, real}):
            return False
        if not any(patterns.last_match(self._narrow, name, name != path) for name in (path, *parents(path))):
            return True
        if real in self._first.pushed or not place.startswith(str(work.record.folder)):
            return True
        return self._quotes(place, self._first.credentials.get(real))

    def _quotes(self, place: str, replaced: job_secrets.SecretFile | None) -> bool:
        """Whether a file has something of what the job was given, or a line of the one it replaced. In doubt it has.

        A key that an earlier job made, and that was pulled into the project, is sent to the next, which makes it anew.
        """
        if self._given is None or not os.access(place, os.R_OK):
            return True
        content = credentials.content_of(place)
        if replaced and _lines(replaced.content) & _lines(content):
            return True
        return any(value in content for value in self._given)

    @functools.cached_property
    def _given(self) -> set[bytes] | None:
        """The secret values that the job was given, or None if those have been forgotten."""
        record = self._first.record
        if (self.sent and not self._first.credentials) or (
            self._job["spec"].get("secrets") and not record.secrets.exists()
        ):
            return None
        return job_secrets.values_of(record) | {file.content for file in self._first.credentials.values()}
