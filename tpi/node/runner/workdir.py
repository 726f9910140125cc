"""Where each worker runs.

Ranks that cooperate are launched in one folder on the state volume, in which the first worker also prepares. The
others prepare in throwaway copies on their own disks, which they unpack from one file, so that the file server
sees a few requests from each and not some for every file. Independent workers each have a lasting folder.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import make_parents, short_path, walk, write_json
from tpi.formats import parsing
from tpi.node.hardware import local_disk
from tpi.node.jobs import inputs, job_secrets, output_matching, upload_cache, workdirs
from tpi.node.jobs.records import Attempt, Record
from tpi.node.runner.frameworks import Place


def pack(record: Record, scratch: str) -> None:
    """Write the pushed files to `record.packed`. The first worker's folder may have changed since."""
    with local_disk.scratch(scratch.replace("tpi-j-", "tpi-j-pack-")) as folder:
        upload_cache.Cache(record.user).check_out(record.manifest, folder / "work")
        _tar("--create", "--format=posix", f"--file={record.packed}", f"--directory={folder}/work", ".")


def _tar(*arguments: str) -> None:
    done = subprocess.run(["tar", "--blocking-factor=2048", *arguments], capture_output=True, errors="replace")
    if done.returncode:
        raise TpiError(done.stderr.partition("\n")[0])


class Workdir:
    """A worker's folders: the `current` one, and the `lasting` one on the state volume, which may be the same."""

    def __init__(self, attempt: Attempt, place: Place, scratch: Path, *, shared: bool, prepares: bool) -> None:
        self._attempt, self._record, self._rank, self._copy = attempt, attempt.record, place.rank, scratch / "work"
        self._has_copies = shared and prepares and len(place.nodes) > 1
        self.lasting = self._record.work_of(0 if shared else self._rank)
        self.current = self._copy if self._rank and self._has_copies else self.lasting

    @property
    def is_throwaway(self) -> bool:
        return self.current != self.lasting

    def make(self) -> None:
        """Fill the current folder with the pushed files, the job's credential files and its inputs."""
        if self.is_throwaway:
            self._copy.mkdir()
            _tar("--extract", "--warning=no-timestamp", f"--file={self._record.packed}", f"--directory={self._copy}")
        elif not self.lasting.exists():
            workdirs.WorkingFolder(self._record, self._rank).check_out()
        if self.current != self._record.work:  # The coordinator has seen to that one.
            job_secrets.write_credential_files(self.current, self._record)
        inputs.provide(self._attempt, self._rank, self.current)

    def join(self) -> str:
        """Leave the throwaway copy for the shared folder. Gives the bash that takes the shell along.

        The copy's path becomes a link to that folder, since variables and editable installs still name it.
        """
        if not self.is_throwaway:
            return ""
        self._bring_along()
        self._copy.rename(self._copy.with_name("prepared"))  # What runs in the background may still use it.
        self._copy.symlink_to(self.lasting)
        self.current = self.lasting
        names = "|".join(f"{shlex.quote(str(name))}/*" for name in (self._copy, self._copy.parent.resolve() / "work"))
        return f'hash -r; case $PWD/ in {names}) mkdir -p -- "$PWD" && cd -P -- "$PWD" || exit;; esac\n'

    def list_prepared(self) -> None:
        """The first worker tells the others what the shared folder has, so that none has to walk it."""
        if self._has_copies and not self._rank:
            names = {path: entry.is_dir(follow_symlinks=False) for path, entry in walk(self.lasting)}
            write_json(self._attempt.prepared, names, durable=False)

    def _bring_along(self) -> None:
        """Copy to the shared folder what this node made and the first did not, such as its shard of the data."""
        is_folder = parsing.loads(dict[str, bool], self._attempt.prepared.read_bytes(), self._attempt.prepared)
        pushed, made = self._pushed(), set[str]()

        def enter(name: str) -> bool:
            return is_folder.get(name, True) and not name.endswith("__pycache__")

        for name, entry in walk(self._copy, enter=enter):
            if name not in is_folder and name not in pushed:
                if entry.is_dir(follow_symlinks=False):
                    make_parents(self.lasting, f"{name}/", made)
                elif entry.is_symlink() or entry.is_file():
                    self._copy_over(name, made)

    def keep_outputs(self, outputs: list[str]) -> None:
        """Save the outputs of a worker that never reached the launch, such as the log of why not."""
        if self.is_throwaway:
            pushed, made = self._pushed(), set[str]()
            for name, place in output_matching.find(self._copy, outputs).files.items():
                if name not in pushed and place == f"{self._copy}/{name}" and not os.path.lexists(self.lasting / name):
                    self._copy_over(name, made)

    def _pushed(self) -> Collection[str]:
        first = workdirs.WorkingFolder(self._record, 0)
        return first.pushed.keys() | first.credentials.keys() | {path for path, _, _ in first.inputs.entries()}

    def _copy_over(self, name: str, made: set[str]) -> None:
        """Another node may be bringing a file of this name."""
        make_parents(self.lasting, name, made)
        draft = self._attempt.log(self._rank).with_name("new")
        with short_path(f"{self._copy}/{name}") as source, short_path(f"{self.lasting}/{name}") as target:
            shutil.copy2(source, draft, follow_symlinks=False)
            os.replace(draft, target)
