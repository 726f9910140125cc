"""A job's files with changes laid over them. The job itself never changes: they make a new one."""

import contextlib
import os
from pathlib import Path

from tpi import text
from tpi.clusters import known
from tpi.dashboard import drafts, review
from tpi.errors import BadInput
from tpi.files import up_to_now
from tpi.jobs import credential_files, history, index, project, pull, stream
from tpi.jobs.progress import Collector
from tpi.jobs.pull_folder import Entry
from tpi.node.jobs import credentials
from tpi.node.jobs.job_secrets import File

LARGEST_EDITED = 1 << 19


class Revision:
    def __init__(self, job: str, draft: drafts.Draft) -> None:
        self._job, self.draft = job, draft
        self.original: dict[str, Entry] = {}
        self._withheld: set[str] = set()  # Its credential files, of which only the paths are known.
        self.removed: set[str] = set()
        self._planned = contextlib.ExitStack()

    def begin_with(self, files: stream.Files) -> None:
        self._withheld, self.draft.detector = files.credential_files, credentials.Detector(known=files.credential_files)
        self.original = {path: {"path": path} for path in self._withheld} | {
            each["path"]: each for each in files.entries
        }

    def changes(self) -> dict[str, str]:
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
        """Raises BadInput if it is not for an editor."""
        if path in self.draft.held_files or path in self._withheld:
            raise BadInput("It holds credentials, which are never shown. To replace it, upload a file of its name.")
        entry = {"size": self.draft.sizes[path]} if path in self.draft.sizes else self.original[path]
        if "link" in entry:
            raise BadInput(f"It is a symlink to {entry['link']}.")
        if entry["size"] > LARGEST_EDITED:
            raise BadInput(f"It has {text.size(entry['size'])}, and the editor takes {text.size(LARGEST_EDITED)}.")
        if path in self.draft.sizes:
            content = (self.draft.folder / path).read_bytes()
        else:
            content = b"".join(stream.Files(self._job, "source", path).chunks())
        with contextlib.suppress(UnicodeError):
            if b"\0" not in content:
                return content.decode()
        raise BadInput("It is not text.")

    def plan(self) -> review.Plan:
        """The job's settings stay, unless a job file is among the changes."""
        cluster, warnings = history.as_its_owner(self._job).cluster, Collector()
        pushed = index.find(self._job)
        anew = self._taken_anew(origin := pushed.folder if pushed else None)
        self._planned.close()
        folder = self._planned.enter_context(self.draft.scratch())
        pull.pull(self._job, to=folder, source=True, without=self._withheld, reporter=warnings)
        with self.draft.scratch() as spare:
            (stand_in := spare / "empty").touch()
            for path in anew:
                drafts.place(stand_in, folder, path)
        for path in self.removed:
            drafts.remove(folder, path)
        # Even an old file is a change here, which `make` has to notice.
        mtimes = up_to_now([(self.draft.folder / path).stat().st_mtime_ns for path in self.draft.sizes], renew=True)
        for path, mtime in zip(self.draft.sizes, mtimes, strict=True):
            drafts.place(self.draft.folder / path, folder, path)
            os.utime(folder / path, ns=(mtime, mtime))
        if len(files := project.job_files(self.draft.folder)) > 1:
            raise BadInput(f"Several job files have changed: {text.some(file.name for file in files)}. Change one.")
        spec = self.draft.job_in(files[0]) if files else history.spec_of(self._job).overridden({"after": []})
        said = warnings.warnings
        said += [f"Its settings are those of {file.name}, which has changed." for file in files]
        if not files and any(path.endswith(".toml") and path != "pyproject.toml" for path in self.draft.sizes):
            said.append("It has the settings of the first job. Only a changed NAME.tp.toml would replace them.")
        if anew:
            said.append(f"Taken anew from {origin}: {credential_files.named(anew)}.")
        if known.by_id(cluster.id).uuid != cluster.uuid:
            said.append(f"The first job's cluster has gone. This is another of the name '{cluster.id}'.")
        planned = review.plan(spec, cluster.id, folder, self.draft.sizes, anew | self.draft.held_files)
        return planned._replace(warnings=said + planned.warnings)

    def _taken_anew(self, origin: Path | None) -> dict[str, File]:
        needed = self._withheld - self.removed - self.draft.sizes.keys()
        files = credential_files.taken_anew(origin, needed)
        if lacking := needed - files.keys():
            raise BadInput(
                f"The new job needs {credential_files.named(lacking)}. Credentials are not kept with a job, and "
                f"{credential_files.why_lacking(origin)}. Upload it again, or delete it from the list."
            )
        return files
