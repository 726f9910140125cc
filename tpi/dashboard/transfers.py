"""Uploads and downloads. Each is a stream, so a file's size costs no memory."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from queue import Full, Queue
from threading import Event, Thread
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes, urlencode

from fastapi import APIRouter, Query, Request
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from tpi import api
from tpi.dashboard import drafts
from tpi.dashboard.lines import safe
from tpi.errors import BadInput, NotFound, NotYours, TpiError
from tpi.jobs import stream
from tpi.jobs.pull import Part
from tpi.node.jobs.records import check_job_id
from tpi.text import LAST_TIME

router = APIRouter()

_STATUSES: dict[type, int] = {BadInput: 400, NotYours: 403, NotFound: 404}
_Milliseconds = Annotated[int | None, Query(ge=0, lt=1000 * LAST_TIME)]


def address(job: str, part: str, path: str | None = None, **more: object) -> str:
    """Where a browser downloads a job's log, one part of its files, or one file of that part."""
    values = {"path": path and path.encode(errors="surrogateescape"), **more}
    query = urlencode({key: value for key, value in values.items() if value is not None})
    return f"/download/{job}/{part}?{query}" if query else f"/download/{job}/{part}"


def _refusal(error: Exception) -> Response:
    return PlainTextResponse(safe(str(error)), _STATUSES.get(type(error), 502))


def _attachment(name: str, chunks: Iterator[bytes], size: int | None = None) -> Response:
    """A download that is never shown in the browser, where a page that a job wrote would act as the dashboard."""
    headers = {"content-disposition": f"attachment; filename*=utf-8''{quote(name, safe='', errors='replace')}"}
    headers["cache-control"] = "no-store"
    if size is not None:
        headers["content-length"] = str(size)
    return StreamingResponse(filter(None, chunks), headers=headers, media_type="application/octet-stream")


@router.put("/upload/{draft}")
async def upload(draft: str, path: str, request: Request, modified: _Milliseconds = None) -> Response:
    length = request.headers.get("content-length", "")
    try:
        if not length.isdecimal() or "transfer-encoding" in request.headers:
            raise BadInput("An upload must say its length.")
        with drafts.find(draft).adding(path, int(length), modified) as file:
            async for data in request.stream():
                file.write(data)
    except (TpiError, OSError, ClientDisconnect) as error:
        return _refusal(error)
    return Response(status_code=204)


@router.get("/download/{job}/log")
def download_log(job: str, worker: Annotated[int | None, Query(ge=0)] = None) -> Response:
    try:
        followed = api.Job(check_job_id(job), reporter=api.Reporter())
        chunks = _as_chunks(lambda write: followed.follow(write, follow=False, worker=worker))
        first = next(chunks, b"")  # So that a failure to begin is still a status.
    except TpiError as error:
        return _refusal(error)
    return _attachment(f"{job}{'' if worker is None else f'-{worker}'}.log", _chain(first, chunks))


@router.get("/download/{job}/{part}")
def download(job: str, part: Part, request: Request) -> Response:
    """One file, or all of a part as a tar file. The query is read as bytes, since a name need not be text."""
    query = dict(pair.partition(b"=")[::2] for pair in request.scope["query_string"].split(b"&"))
    path = unquote_to_bytes(query.get(b"path", b"").replace(b"+", b" ")).decode(errors="surrogateescape")
    try:
        files = stream.Files(job, part, path or None)
    except TpiError as error:
        return _refusal(error)
    if path:
        size = sum(entry["size"] for entry in files.entries if "link" not in entry)
        return _attachment(path.rpartition("/")[2], files.chunks(), size)
    return _attachment(f"{job}-{part}.tar", files.tar(f"{job}-{part}"))


def _chain(first: bytes, others: Generator[bytes, None, None]) -> Iterator[bytes]:
    yield first
    yield from others


def _as_chunks(produce: Callable[[Callable[[bytes], None]], object]) -> Generator[bytes, None, None]:
    """What `produce` writes, at the reader's pace. It is stopped when the reader goes."""
    queue, gone = Queue[bytes | Exception | None](4), Event()

    def put(item: bytes | Exception | None) -> None:
        while not gone.is_set():
            with contextlib.suppress(Full):
                return queue.put(item, timeout=1)
        raise BrokenPipeError  # The reader has gone.

    def run() -> None:
        with contextlib.suppress(BrokenPipeError):
            try:
                produce(put)
                put(None)
            except Exception as error:
                put(error)

    Thread(target=run, daemon=True).start()
    try:
        while (item := queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        gone.set()
