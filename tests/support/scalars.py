"""Jobs that log scalars, with no cluster."""

import json
import struct
import time

from tests.support.client import write_files
from tests.support.records import descriptor, new_record
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.jobs import records, status
from tpi.node.jobs.records import Record
from tpi.node.jobs.scalars import event_files, reading


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(key, content):
    return bytes([key]) + _varint(len(content)) + content


def framed(event):
    length = struct.pack("<Q", len(event))
    return length + event_files._checksum(length) + event + event_files._checksum(event)


def events(points, tag="loss", began=None):
    """The bytes of an event file, or with no `began` of more of one."""
    first = framed(b"\x09" + struct.pack("<d", began) + _field(0x1A, b"brain.Event:2")) if began else b""
    values = ((step, _field(0x0A, tag.encode()) + b"\x15" + struct.pack("<f", value)) for step, value in points)
    return first + b"".join(framed(b"\x10" + _varint(step) + _field(0x2A, _field(0x0A, v))) for step, v in values)


class Jobs:
    """Makes records in a state volume of the test's."""

    def __init__(self, folder, monkeypatch):
        for name in ("JOBS", "UPLOADS", "LEDGER", "UNWRITTEN", "DESCRIPTOR", "UPTIME"):
            monkeypatch.setattr(layout, name, folder / name)
        layout.DESCRIPTOR.write_text(json.dumps(descriptor().to_json()))
        monkeypatch.setattr(records, "current_user", lambda: "ada")
        monkeypatch.setattr(slurm, "call", lambda *_, **__: "")
        self._count = 0

    def new(self, written=(), pushed=(), workers=1, **keys):
        """A job that has completed. `keys` go into its job.json."""
        self._count += 1
        made = new_record(layout.JOBS, dict(pushed), workers=workers)
        record = Record(made.folder.rename(made.folder.with_name(f"j-{self._count:012}")))
        record.job_file.write_text(json.dumps(record.job() | {"id": record.id, "created": self._count} | keys))
        state = {"status": "Completed", "nodes": ["c-0"], "started": 2, "ended": time.time()}
        write_files(record.folder, {"attempts/1/state.json": json.dumps(state), "attempts/1/workers/0/log": ""})
        write_files(record.work, dict(written))
        return record


def reply(record, state="Running", **options):
    """As the client gets it, while the job has that status."""
    found = reading.of(status.describe([record])[0] | {"status": state}, record, **options)
    return json.loads(json.dumps(found, allow_nan=False))


def curves(record, state="Running"):
    """The steps and values of each scalar."""
    found = reply(record, state)
    assert (found["unread"], found["warnings"]) == (0, [])
    return {each["name"]: list(zip(each["steps"], each["values"], strict=True)) for each in found["scalars"]}


def append(path, content):
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
