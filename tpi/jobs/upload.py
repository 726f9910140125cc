"""Sending the files that a cluster lacks: small ones many at a time, and large ones from where they broke off."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from tpi import text
from tpi.files import CHUNK
from tpi.formats.job_record import Upload
from tpi.formats.job_verbs import Contents, Wanted
from tpi.jobs.progress import Reporter
from tpi.jobs.walk import read_start, unreadable
from tpi.remote.session import Conversation

_AT_ONCE = 500  # Lines of the manifest to parse.
_BATCH = 1 << 18  # Bytes. Small enough for the cluster to store one batch while the next is read.


def send_files(
    session: Conversation,
    wanted: Wanted,
    lacking: bytes,
    manifest: IO[bytes],
    place_of: Callable[[str], str],
    reporter: Reporter,
) -> Upload:
    """Send each file whose line has a bit in `lacking`, and give how much that was.

    The cluster checks the hashes, and so notices a file that has changed or gone.
    """
    begun = dict(wanted.get("begun", ()))
    upload = Upload(files=wanted["files"], size=wanted["size"] - sum(begun.values()))
    if begun:
        reporter.note(f"Resuming: the cluster has {text.size(sum(begun.values()))} from an interrupted push.")
    reporter.begin(f"Uploading {text.count(upload['files'], 'file')}", upload["size"])
    batch, batch_size, most = list[bytes](), 0, _BATCH if wanted.get("batches") else 0

    def send_batch() -> None:
        nonlocal batch_size
        if batch:
            session.send(Contents(sizes=list(map(len, batch))), b"".join(batch), flush=False)
            reporter.advance(batch_size)
            batch.clear()
            batch_size = 0

    for line, path, size in _files(manifest, lacking):
        if size > CHUNK or line in begun:
            send_batch()
            _send_large(session, place_of(path), begun.get(line, 0), size, reporter)
            continue
        batch.append(read_start(place_of(path), size) or b"")
        if (batch_size := batch_size + size) >= most:
            send_batch()
    send_batch()
    session.flush()
    return upload


def _files(manifest: Iterable[bytes], lacking: bytes) -> Iterator[tuple[int, str, int]]:
    """The line, path and size of each."""
    bits = (byte >> place & 1 for byte in lacking for place in range(8))
    chosen = itertools.compress(enumerate(manifest), bits)
    while part := dict(itertools.islice(chosen, _AT_ONCE)):
        for line, (path, _, size, _) in zip(part, json.loads(b"[%b]" % b",".join(part.values())), strict=True):
            yield line, path, size


def _send_large(session: Conversation, path: str, offset: int, size: int, reporter: Reporter) -> None:
    heading, left = Contents(offset=offset), size - offset
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            while data := file.read(min(CHUNK, left)):
                left -= len(data)
                session.send(heading | {"more": left > 0}, data, flush=False)
                reporter.advance(len(data))
                if not left:
                    return
    except FileNotFoundError:
        pass
    except OSError as error:
        raise unreadable(error) from None
    session.send(heading, flush=False)
