"""Making restored records this cluster's, before anyone can see them. Runs as their owner.

Each attempt is closed, so that nothing is asked of Slurm or the ledger, whose ids mean other jobs here.
"""

import json
from pathlib import Path
from typing import Any

from tpi.errors import TpiError
from tpi.files import DAMAGED, write_atomic, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.jobs import records, status, upload_cache
from tpi.node.jobs.attempt_state import Verdict
from tpi.node.jobs.job_state import Standing, read_table
from tpi.node.jobs.records import FAILED, FINAL, Record
from tpi.node.jobs.restored_jobs import TIMES


def adopt(folder: Path, notes: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    """Gives what anyone may know of each of the `jobs`, and those that are `damaged`."""
    cluster, jobs, damaged = Descriptor.read(layout.DESCRIPTOR).id, {}, []
    for record in (Record(path) for path in sorted(folder.iterdir()) if records.JOB_ID.fullmatch(path.name)):
        try:
            note = notes[record.id]
            _close(record, note, source)
            job = record.job()
            if note["withheld"]:
                job["credential_files"] = note["withheld"]
                kept = [
                    entry for entry in upload_cache.read_manifest(record.manifest) if entry[0] not in note["withheld"]
                ]
                write_atomic(record.manifest, "".join(f"{json.dumps(entry)}\n" for entry in kept))
            restored = job.get("restored") or source | {"unfinished": note["status"] not in FINAL}
            # Its teardown was that of the other cluster.
            write_json(record.job_file, job | {"cluster": cluster, "teardown": False, "restored": restored})
            summary = status.summary(Standing(record))
            jobs[record.id] = {key: summary[key] for key in ("status", *TIMES)}
        except (TpiError, OSError, *DAMAGED):
            damaged.append(record.id)
    return {"jobs": jobs, "damaged": damaged}


def _close(record: Record, note: dict[str, Any], source: dict[str, Any]) -> None:
    *earlier, last = record.attempts()
    for attempt in earlier:
        if closed := read_table(attempt.closing):
            write_json(attempt.closing, closed | {"slurm_id": None})
    closed = note["attempt"]
    if note["status"] not in FINAL:
        reason = f"it was still {note['status']} on '{source['cluster']}' when that was backed up"
        closed = Standing(record).as_attempt() | Verdict(FAILED, reason, "backup")._asdict()
        closed |= {"exit_code": None, "ended": source["time"]}
    last.folder.mkdir(parents=True, exist_ok=True)
    write_json(last.closing, closed | {"slurm_id": None})
