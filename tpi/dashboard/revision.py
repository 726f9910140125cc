"""A job's files with changes laid over them. The job itself never changes: they make a new one."""

import contextlib
import os
from pathlib import Path

from tpi import api, text
from tpi.clusters import known
from tpi.dashboard import drafts, review
from tpi.errors import BadInput
from tpi.files import clamp_mtimes
from tpi.formats.job_files import Entry
from tpi.jobs import credential_files, history, index, project, stream
from tpi.jobs.progress import Collector
from tpi.node.jobs import credentials
from tpi.node.jobs.job_secrets import SecretFile

LARGEST_EDITED = 1 << 19  # Bytes.


class Revision:
    def __init__(self, job: str, draft: drafts.Draft) -> None:
        self._job, self.draft = job, draft
        self.original: dict[str, Entry | None] = {}  # None for a credential file, of which only the path is known.
        self._withheld: set[str] = set()  # Those paths.
        self.removed: set[str] = set()
        self._planned = contextlib.ExitStack()  # Holds the folder of the latest plan.

    def begin_with(self, files: stream.Files) -> None:
        """Take note of the job's own files, once they have been listed."""
        self._withheld = files.credential_files
        self.draft.detector = credentials.Detector(known=files.credential_files)
        self.original = dict.fromkeys(self._withheld) | {entry["path"]: entry for entry in files.entries}

    def can_download(self, path: str) -> bool:
        entry = self.original.get(path)
        return entry is not None and "link" not in entry

    def changes(self) -> dict[str, str]:
        """For each path that differs, whether it is new, edited or deleted."""
        written = {path: "edited" if path in self.original else "new" for path in self.draft.sizes}
        return dict.fromkeys(self.removed, "deleted") | written

    def paths(self) -> list[str]:
        return sorted({*self.original, *self.draft.sizes})

    def remove(self, path: str) -> None:
        self.draft.remove(path)
        self.removed |= {path} & self.original.keys()

    def restore(self, path: str) -> None:
        self.draft.remove(path)
        self.removed.discard(path)

    def read(self, path: str) -> str:
        """A file's text, with the changes so far. Raises BadInput if it is not for an editor."""
        if path in self.draft.secret_files or path in self._withheld:
            raise BadInput("It holds credentials, which are never shown. To replace it, upload a file of its name.")
        if path in self.draft.sizes:
            _require_editable(self.draft.sizes[path])
            content = (self.draft.folder / path).read_bytes()
        else:
            entry = self.original[path]
            assert entry
            if "link" in entry:
                raise BadInput(f"It is a symlink to {entry['link']}.")
            _require_editable(entry["size"])
            content = b"".join(stream.Files(self._job, "source", path).chunks())
        if b"\0" not in content:
            with contextlib.suppress(UnicodeDecodeError):
                return content.decode()
        raise BadInput("It is not text.")

    def plan(self) -> review.Plan:
        """The new job. It has the first one's settings, unless a job file is among the changes."""
        cluster, reporter = history.as_its_owner(self._job).cluster, Collector()
        pushed = index.find(self._job)
        origin = pushed.folder if pushed else None
        secret_files = self._read_credential_files(origin)
        folder = self._assemble(secret_files, reporter)
        if len(job_files := project.job_files(self.draft.folder)) > 1:
            raise BadInput(f"Several job files have changed: {text.some(file.name for file in job_files)}. Change one.")
        warnings = reporter.warnings
        if job_files:
            spec = self.draft.load_job(job_files[0])
            warnings.append(f"Its settings are those of {job_files[0].name}, which has changed.")
        else:
            spec = history.spec_of(self._job).overridden({"after": []})
            if any(path.endswith(".toml") and path != "pyproject.toml" for path in self.draft.sizes):
                warnings.append("It has the settings of the first job. Only a changed NAME.tp.toml would replace them.")
        if secret_files:
            warnings.append(f"Taken anew from {origin}: {credential_files.named(secret_files)}.")
        if known.by_id(cluster.id).uuid != cluster.uuid:
            warnings.append(f"The first job's cluster has gone. This is another of the name '{cluster.id}'.")
        planned = review.plan(spec, cluster.id, folder, self.draft.sizes, secret_files | self.draft.secret_files)
        return planned._replace(warnings=warnings + planned.warnings)

    def _assemble(self, secret_files: dict[str, SecretFile], reporter: Collector) -> Path:
        """A new folder with the job's files and the changes. Each of the `secret_files` is empty there."""
        self._planned.close()
        folder = self._planned.enter_context(self.draft.scratch())
        api.Job(self._job, reporter=reporter).pull(to=folder, source=True, without=self._withheld)
        with self.draft.scratch() as spare:
            empty = spare / "empty"
            empty.touch()
            for path in secret_files:
                drafts.place(empty, folder, path)
        for path in self.removed:
            drafts.remove(folder, path)
        # Even an old file is a change here, which `make` has to notice.
        mtimes = clamp_mtimes([(self.draft.folder / path).stat().st_mtime_ns for path in self.draft.sizes], renew=True)
        for path, mtime in zip(self.draft.sizes, mtimes, strict=True):
            drafts.place(self.draft.folder / path, folder, path)
            os.utime(folder / path, ns=(mtime, mtime))
        return folder

    def _read_credential_files(self, origin: Path | None) -> dict[str, SecretFile]:
        """Those that the new job still needs, from the folder that the first was pushed from."""
        needed = self._withheld - self.removed - self.draft.sizes.keys()
        files = credential_files.read_current(origin, needed)
        if lacking := needed - files.keys():
            raise BadInput(
                f"The new job needs {credential_files.named(lacking)}. Credentials are not kept with a job, and "
                f"{credential_files.why_lacking(origin)}. Upload it again, or delete it from the list."
            )
        return files


def _require_editable(size: int) -> None:
    if size > LARGEST_EDITED:
        raise BadInput(f"It has {text.size(size)}, and the editor takes {text.size(LARGEST_EDITED)}.")
