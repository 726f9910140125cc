"""Where each worker runs.

Ranks that cooperate are launched in one folder on the state volume, in which the first worker also prepares. The
others prepare in throwaway copies on their own disks, which they unpack from one file, so that the file server
sees a few requests from each and not some for every file. Independent workers each have a lasting folder.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import make_parents
from tpi.node import finding, folders, uploads
from tpi.node.records import Record
from tpi.node.run import disk


def pack(record: Record, scratch: str) -> None:
    """Write the pushed files to `record.packed`. The first worker's folder may have changed since."""
    with disk.scratch(scratch.replace("tpi-j-", "tpi-j-pack-")) as folder:
        uploads.Cache(record.user).check_out(record.manifest, folder / "work")
        _tar("--create", "--format=posix", f"--file={record.packed}", f"--directory={folder}/work", ".")


def _tar(*arguments: str) -> None:
    done = subprocess.run(["tar", "--blocking-factor=2048", *arguments], capture_output=True, errors="replace")
    if done.returncode:
        raise TpiError(done.stderr.partition("\n")[0])


class Workdir:
    def __init__(self, record: Record, rank: int, scratch: Path, *, shared: bool, prepares: bool) -> None:
        self._record, self._rank, self._copy = record, rank, scratch / "work"
        self.lasting = record.work if shared else record.work_of(rank)
        self.current = self._copy if rank and shared and prepares else self.lasting

    @property
    def is_throwaway(self) -> bool:
        return self.current != self.lasting

    def make(self) -> None:
        if self.is_throwaway:
            self._copy.mkdir()
            _tar("--extract", "--warning=no-timestamp", f"--file={self._record.packed}", f"--directory={self._copy}")
        elif not self.lasting.exists():
            folders.Work(self._record, self._rank).check_out()

    def join(self, outputs: list[str]) -> str:
        """Leave the throwaway copy for the shared folder. Gives the bash that takes the shell along.

        The copy's path becomes a link to that folder, since variables and editable installs still name it.
        """
        if not self.is_throwaway:
            return ""
        self._keep(outputs)
        self._copy.rename(self._copy.with_name("prepared"))  # What runs in the background may still use it.
        self._copy.symlink_to(self.lasting)
        self.current = self.lasting
        names = "|".join(f"{shlex.quote(str(name))}/*" for name in (self._copy, self._copy.parent.resolve() / "work"))
        return f'hash -r; case $PWD/ in {names}) mkdir -p -- "$PWD" && cd -P -- "$PWD" || exit;; esac\n'

    def _keep(self, outputs: list[str]) -> None:
        """The outputs that only this node wrote as it prepared, such as a log with its name."""
        pushed, made = folders.Work(self._record, 0).pushed, set[str]()
        for name, place in finding.find(self._copy, outputs).files.items():
            if name not in pushed and place == f"{self._copy}/{name}" and not os.path.lexists(self.lasting / name):
                make_parents(self.lasting, name, made)
                shutil.copy2(place, self.lasting / name)
