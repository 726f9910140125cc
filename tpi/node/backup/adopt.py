"""Making restored records this cluster's, before anyone can see them. Runs as their owner.

Each attempt is closed, so that nothing is asked of Slurm or the ledger, whose ids mean other jobs here.
"""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import write_atomic, write_json
from tpi.formats import layout, manifest, parsing
from tpi.formats.backup import JOB_NOTES, Adoption, JobNote, Source
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import RestoredJob
from tpi.node.jobs import records, status
from tpi.node.jobs.job_state import JobState
from tpi.node.jobs.records import FAILED, FINAL, Record

log = logging.getLogger(__name__)


def main(jobs_descriptor: str, notes_descriptor: str, source: str) -> None:
    """Print the `Adoption` of a staged restore. The user has no other way to its folders than these descriptors."""
    jobs, notes_file = Path(f"/proc/self/fd/{jobs_descriptor}"), Path(f"/proc/self/fd/{notes_descriptor}")
    notes = parsing.loads(dict[str, object], (notes_file / Path(JOB_NOTES).name).read_bytes(), JOB_NOTES)
    print(json.dumps(adopt(jobs, notes, parsing.loads(Source, source))))


def adopt(folder: Path, notes: Mapping[str, object], source: Source) -> Adoption:
    """Adopt each job in a folder. Its `JobNote` is checked only then, so that a damaged one keeps no other out."""
    cluster, adoption = Descriptor.read(layout.DESCRIPTOR).id, Adoption(jobs={}, damaged=[])
    for record in (Record(path) for path in sorted(folder.iterdir()) if records.JOB_ID.fullmatch(path.name)):
        try:
            note = parsing.checked(JobNote, notes.get(record.id), "The backup's note of it")
            adoption["jobs"][record.id] = _adopt_job(record, note, source, cluster)
        except (TpiError, OSError) as error:
            log.warning("Job %s is restored as it is: %s", record.id, error)
            adoption["damaged"].append(record.id)
    return adoption


def _adopt_job(record: Record, note: JobNote, source: Source, cluster: str) -> RestoredJob:
    _close_attempts(record, note, source)
    job = record.job()
    if withheld := note["withheld"]:
        job["credential_files"] = withheld
        kept = [entry for entry in manifest.read(record.manifest) if entry.path not in withheld]
        write_atomic(record.manifest, "".join(entry.to_line() for entry in kept))
    job.setdefault("restored", {**source, "unfinished": note["status"] not in FINAL})
    job["cluster"], job["teardown"] = cluster, False  # Its teardown was that of the other cluster.
    write_json(record.job_file, job)
    now = status.summary(JobState(record))
    return RestoredJob(status=now["status"], created=now["created"], started=now["started"], ended=now["ended"])


def _close_attempts(record: Record, note: JobNote, source: Source) -> None:
    *earlier, last = record.attempts()
    for attempt in earlier:
        if closed := attempt.closed():
            write_json(attempt.closed_file, closed | {"slurm_id": None})
    closed = note["attempt"]
    if note["status"] not in FINAL:
        reason = f"it was still {note['status']} on '{source['cluster']}' when that was backed up"
        closed = JobState(record).as_attempt()
        closed |= {"status": FAILED, "reason": reason, "cause": "backup", "exit_code": None, "ended": source["time"]}
    last.folder.mkdir(parents=True, exist_ok=True)
    write_json(last.closed_file, closed | {"slurm_id": None})
