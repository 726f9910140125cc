"""`tpi-node`'s requests about a finished job, answered from an archive."""

import contextlib
import itertools
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tpi import text
from tpi.clusters import known
from tpi.errors import NotFound, TpiError
from tpi.files import CHUNK, write_json
from tpi.formats.wire import Message, Wire
from tpi.jobs import archived_homes, archives
from tpi.node.jobs import events, outputs, sweeps
from tpi.node.jobs.records import Attempt, Record, is_sweep
from tpi.node.jobs.workdirs import Names
from tpi.node.rpc import follow, monitoring, serving
from tpi.node.rpc.serving import Handler, replying

_GAP = 1 << 18  # Bytes between two files that are cheaper to read than to skip with another request.
_REST = ".rest"  # Of the tar file and the index with what a job wrote beside its outputs. Also marks an offset in it.


def _merged(saved: list[Message], rest: list[Message]) -> list[Message]:
    """A file of the rest is later than an output of its name. A link gives way to what was saved through it."""
    files = [entry | {"from": f"{_REST}{entry['from']}"} for entry in rest if "link" not in entry]
    names, merged = Names(), []
    for entry in (*files, *saved, *(entry for entry in rest if "link" in entry)):
        if names.is_free(entry["path"]):
            names.add(entry["path"], "")
            merged.append(entry)
    return merged


class Server:
    def __init__(self, archive: dict[str, Any], uuid: str, user: str) -> None:
        self._archive, self._uuid, self._user = archive, uuid, user

    def _open(self, request: Message) -> None:
        self._bucket, self._id = archives.connect(self._archive), request["id"]
        shelf = archives.shelf(self._bucket, self._uuid)
        self._jobs = [job for job in (shelf.members(self._id) if shelf else ()) if job["user"] == self._user]
        if not shelf or not self._jobs:
            raise NotFound(f"The archive '{self._archive['id']}' has no job {self._id}.")
        self._cluster, self._key = shelf.cluster.id, self._key_of(self._jobs[0]["id"])

    def _key_of(self, job: str) -> str:
        return f"jobs/{self._uuid}/{self._user}/{job}"

    def _index(self) -> dict[str, Any]:
        if not (found := archives.read(self._bucket, f"{self._key}.json")):
            raise NotFound(f"The archive '{self._archive['id']}' has lost {self._key}.json.")
        return found

    def _job(self) -> Message:
        if not is_sweep(self._id):
            return dict(self._jobs[0])
        sweep, saved = self._index()["sweep"] or {}, {job["id"] for job in self._jobs}
        if waiting := set(sweep.get("jobs", ())) - saved - sweep.get("deleted", {}).keys():
            raise TpiError(
                f"'{self._cluster}' is not running, and its archive lacks {len(waiting)} of the sweep's jobs."
            )
        return sweeps.overall(self._id, sorted(self._jobs, key=lambda job: job["created"]), sweep.get("deleted", {}))

    def _read(self, ranges: list[tuple[int, int]], suffix: str = ".tar") -> Iterator[Iterator[bytes]]:
        """The bytes of each. Ranges that lie close together in the tar file share a request."""
        body: Any = None
        position = last = 0

        def take(size: int) -> Iterator[bytes]:
            nonlocal position
            with self._bucket.explained():
                while size > 0 and (data := body.read(min(CHUNK, size))):
                    size, position = size - len(data), position + len(data)
                    yield data

        for number, (start, end) in enumerate(ranges):
            if start < end and not (body and position <= start and end <= last):
                position, last = start, end
                for following, its_end in ranges[number + 1 :]:
                    if not last <= following <= last + _GAP:
                        break
                    last = max(last, its_end)
                with self._bucket.explained():
                    body = self._bucket.client.get_object(
                        Bucket=self._bucket.bucket, Key=self._key + suffix, Range=f"bytes={start}-{last - 1}"
                    )["Body"]
            for _ in take(start - position if start < end else 0):
                pass
            yield take(end - start)

    def _outputs(self, request: Message) -> Message:
        saved, paths = self._index()["outputs"], request["paths"]
        listing = self._chosen(saved, paths)
        if not request.get("all") and not listing["missing"]:
            return listing
        rest = archives.read(self._bucket, f"{self._key}{_REST}.json")
        listing = self._chosen(saved | {"entries": _merged(saved["entries"], rest["entries"] if rest else [])}, paths)
        notes = self._notes(rest, listing["missing"] if paths else None)
        if notes and listing["missing"]:
            lacking = f"The archive has no {text.some(listing['missing'])} of job {self._id}. Nothing was pulled."
            raise NotFound(" ".join([lacking, *notes]))
        return listing | {"all": bool(request.get("all")), "warnings": listing.get("warnings", []) + notes}

    def _notes(self, rest: dict[str, Any] | None, paths: list[str] | None) -> list[str]:
        """What the archive lacks of all that the job wrote, or of these paths."""
        is_there = known.by_uuid(self._uuid)
        remedy = f" `tpi cluster start {self._cluster}` gets at its folder." if is_there else ""
        if paths == []:
            return []
        if not rest:
            return [f"An earlier tpi archived this job, and saved only its outputs.{remedy}"]
        lacking = rest["summary"]["left_out"] | dict.fromkeys(rest["summary"]["unreadable"], "unreadable")
        if paths:
            lacking = {name: why for name, why in lacking.items() if any(f"{p}/".startswith(f"{name}/") for p in paths)}
        else:
            lacking = {name: why for name, why in lacking.items() if not name.endswith("__pycache__")}
        return [f"Left out of the archive: {archived_homes.name_left_out(lacking, 30)}.{remedy}"] if lacking else []

    def _chosen(self, listing: Message, paths: list[str]) -> Message:
        asked_for, missing = outputs.chooser(paths)
        entries = [entry for entry in listing["entries"] if asked_for(entry["path"])]
        folders = list(filter(asked_for, listing.get("folders", ())))
        return listing | {"job": self._jobs[0], "entries": entries, "folders": folders, "missing": sorted(missing)}

    def _fetch(self, request: Message, wire: Wire) -> None:
        for is_rest, files in itertools.groupby(request["files"], lambda file: str(file[0]).startswith(_REST)):
            places = ((int(str(at).removeprefix(_REST)), offset, size) for at, offset, size in files)
            ranges = [(at + offset, at + size) for at, offset, size in places]
            for chunks in self._read(ranges, f"{_REST}.tar" if is_rest else ".tar"):
                for data in chunks:
                    wire.send({"more": True}, data, flush=False)
                wire.send({}, flush=False)
        wire.writer.flush()

    @contextlib.contextmanager
    def _laid_out(self, part: str, place: Callable[[Attempt, int], Path], last: int | None = None) -> Iterator[Record]:
        """A record with one of each worker's files, or its `last` bytes, to be read as on the cluster."""
        with tempfile.TemporaryDirectory() as folder:
            index, record = self._index(), Record(Path(folder, self._id))
            for number in range(len(index["job"]["attempts"])):
                Attempt(record, number + 1).folder.mkdir(parents=True)
            write_json(record.job_file, index["record"], durable=False)
            files = index.get(part, {})
            skipped = [max(0, entry["size"] - last) if last else 0 for entry in files.values()]
            ranges = [
                (e["from"] + skip, e["from"] + e["size"]) for e, skip in zip(files.values(), skipped, strict=True)
            ]
            for name, skip, chunks in zip(files, skipped, self._read(ranges), strict=True):
                attempt, rank = map(int, name.split("/"))
                (path := place(Attempt(record, attempt), rank)).parent.mkdir(parents=True)
                with path.open("wb") as file:
                    file.seek(skip)
                    file.writelines(chunks)
            yield record

    def _follow(self, request: Message, wire: Wire) -> None:
        if request["log"] and not is_sweep(self._id):
            last = request.get("tail_bytes") if request.get("tail") is not None and not request.get("offsets") else None
            with self._laid_out("logs", Attempt.log, last) as record:
                follow.Logs(record, request, wire).send(last=True)
        wire.send({"job": self._job(), "last": True})

    def _events(self, _: Message) -> Message:
        return {"job": self._job(), "events": self._index().get("events") or events.timeline(self._job(), None)}

    def _workers(self, _: Message) -> Message:
        with self._laid_out("", Attempt.log) as record:
            found = self._index().get("workers") or monitoring.workers_of(self._job(), record, {"nodes": []})
        return {"job": self._job(), "workers": found}

    def _metrics(self, request: Message) -> Message:
        with self._laid_out("metrics", Attempt.metrics) as record:
            return monitoring.history_of(self._job(), record, request)

    def _delete(self, _: Message) -> Message:
        if known.by_uuid(self._uuid):
            raise TpiError(f"'{self._cluster}' has the job too, and is not running. Start it or destroy it first.")
        deleted, bucket, key = self._job(), self._bucket, f"clusters/{self._uuid}.json"
        shelf = archives.read(bucket, key) or {}
        shelf["jobs"] = [job for job in shelf["jobs"] if job not in self._jobs]
        with bucket.explained():
            bucket.client.put_object(Bucket=bucket.bucket, Key=key, Body=json.dumps(shelf).encode())
            for job, part, suffix in itertools.product(self._jobs, ("", _REST), (".json", ".tar")):
                bucket.client.delete_object(Bucket=bucket.bucket, Key=self._key_of(job["id"]) + part + suffix)
        return {"job": deleted}

    def _settings(self, _: Message) -> Message:
        return {"spec": self._index()["sweep" if is_sweep(self._id) else "record"]["spec"]}

    def serve(self, verb: str, request: Message, wire: Wire) -> None:
        handlers: dict[str, Handler] = {
            "info": replying(lambda _: {"job": self._job()}),
            "cancel": replying(lambda _: {"job": self._job(), "already_ended": True}),
            "outputs": replying(self._outputs),
            "source": replying(lambda request: self._chosen(self._index()["source"], request["paths"])),
            "settings": replying(self._settings),
            "events": replying(self._events),
            "workers": replying(self._workers),
            "metrics": replying(self._metrics),
            "delete": replying(self._delete),
            "fetch": self._fetch,
            "follow": self._follow,
        }
        if verb not in handlers:
            raise TpiError(
                "The job's cluster is not running, and its archive can only be read. See `job pull --source`."
            )
        self._open(request)
        handlers[verb](request, wire)


if __name__ == "__main__":
    server = Server(*json.loads(sys.argv[2]))
    serving.serve(lambda request, over: server.serve(sys.argv[1], request, over), "")
