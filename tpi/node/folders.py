"""Letting a job's workers, which each have a working folder, see each other's files when that is safe."""

import os
from collections.abc import Iterator
from pathlib import Path

from tpi.node.records import Record


def _lacking(source: Path, target: Path, prefix: str = "") -> Iterator[str]:
    """What `source` has and `target` has not. A folder that `target` lacks counts as one thing."""
    try:
        entries = list(os.scandir(source / prefix))
    except (FileNotFoundError, PermissionError):
        return
    for entry in entries:
        path, there = prefix + entry.name, target / prefix / entry.name
        if not os.path.lexists(there):
            yield path
        elif entry.is_dir(follow_symlinks=False) and there.is_dir() and not there.is_symlink():
            yield from _lacking(source, target, path + "/")


def borrow(source: Path, target: Path) -> None:
    """Link what `target` lacks. A symlink, unlike a copy, still gives the newest checkpoint at the next attempt."""
    for path in _lacking(source, target):
        if os.access((target / path).parent, os.W_OK):
            (target / path).symlink_to(source / path)


def is_borrowed(record: Record, work: Path, path: str) -> bool:
    lender = Path(os.readlink(work / path).removesuffix(f"/{path}"))
    return lender.parent == record.folder and lender.name.startswith("work") and lender.name != work.name


def give_back(record: Record, work: Path) -> None:
    for parent, folders, files in os.walk(work):
        for link in (Path(parent, name) for name in folders + files):
            if link.is_symlink() and is_borrowed(record, work, str(link.relative_to(work))):
                link.unlink()


def lend_to_first(record: Record) -> None:
    for rank, work in record.work_folders().items():
        if rank:
            borrow(work, record.work)


def move_to_first(record: Record, borrowed: bool) -> None:
    """For the commands that run on the first node alone. What it has a file of the same name for stays put."""
    works = record.work_folders()
    for work in works.values() if borrowed else ():
        give_back(record, work)
    for work in (work for rank, work in works.items() if rank):
        for path in _lacking(work, record.work):
            if all(os.access((folder / path).parent, os.W_OK) for folder in (work, record.work)):
                (work / path).rename(record.work / path)
