"""What tpi reads from Slurm, the disk and the connection. One damaged part never hides another."""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import write_files
from tests.support.fuzz import VALUES, mutated, out_of
from tests.support.records import job_record
from tpi.errors import TpiError
from tpi.files import is_inside, write_json
from tpi.formats import layout
from tpi.formats.wire import Wire
from tpi.node import slurm
from tpi.node.jobs import listing, records, upload_cache
from tpi.node.slurm import ledger

SOUND, DAMAGED = "j-000000000001", "j-000000000002"
ENDING = {"status": "Completed", "reason": None, "cause": None, "exit_code": 0, "nodes": ["a-0"]}
CLOSED = ENDING | {"attempt": 1, "status": "Failed", "slurm_id": "1", "started": None, "ended": None}
RECORD = {
    "job.json": job_record(retries=1),
    "attempts/1/closed.json": CLOSED,
    "attempts/2/submission.json": {"slurm_id": "2"},
    "attempts/2/state.json": ENDING | {"format": 1, "started": 2, "ended": 3, "warnings": []},
}
MANIFEST = b'["a", "d"]\n["a/b", "l", "c"]\n["a/c", "x", 3, "%b"]\n' % (b"0" * 64)


def printing(output):
    return mock.patch.object(slurm, "call", lambda *command, **_: output(command[4].partition("=")[2].split("%")[0]))


@contextlib.contextmanager
def two_jobs():
    """Gives the folder that has them."""
    with tempfile.TemporaryDirectory() as name, printing(lambda _: ""), mock.patch("os.fsync"):
        state, user = Path(name), records.current_user()
        with mock.patch.multiple(layout, JOBS=state / "jobs", UPLOADS=state / "uploads", LEDGER=state / "ledger"):
            (layout.UPLOADS / user).mkdir(parents=True)
            for submitted, job in enumerate((SOUND, DAMAGED)):
                write_files(layout.JOBS / user / job, {path: json.dumps(value) for path, value in RECORD.items()})
                ledger.append(["2", job, "0", user, "COMPLETED", "0:0", str(submitted), "2", "3", "a-0"])
            yield layout.JOBS / user


def listed():
    return {job["id"]: job for job in map(json.loads, listing.own_jobs())}


def damaged(value):
    retyped = st.builds(lambda key, other: value | {key: other}, st.sampled_from(sorted(value)), VALUES)
    return mutated(json.dumps(value).encode()) | (retyped | VALUES).map(lambda v: json.dumps(v, default=str).encode())


@given(st.data())
def test_a_damaged_record_is_still_listed_and_hides_no_other(data):
    path = data.draw(st.sampled_from(sorted(RECORD)))
    with two_jobs() as folder:
        (folder / DAMAGED / path).write_bytes(data.draw(damaged(RECORD[path])))
        jobs = listed()
    assert (jobs[SOUND]["status"], jobs[DAMAGED]["status"] in records.FINAL) == ("Completed", True)


@given(st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=3))
def test_the_kept_summaries_are_never_stale_or_wrong(start, length, junk):
    with two_jobs() as folder:
        before, kept = listed(), layout.UPLOADS / folder.name / "summaries"
        assert DAMAGED in kept.read_text()
        kept.write_bytes(kept.read_bytes()[:start] + junk + kept.read_bytes()[start + length :])
        assert listed() == before
        write_json(folder / SOUND / "job.json", RECORD["job.json"] | {"cluster": "edited"}, durable=False)
        assert listed() == before | {SOUND: before[SOUND] | {"cluster": "edited"}}
        listing.forget([DAMAGED])
        assert DAMAGED not in kept.read_text()


@given(st.data())
def test_a_damaged_ledger_takes_no_later_entry_with_it(data):
    with two_jobs():
        layout.LEDGER.write_bytes(data.draw(mutated(layout.LEDGER.read_bytes())))
        ledger.append(["3", "later", "0", "ada", "FAILED", "1:0", "1", "2", "3", "a-0"])
        entries = list(ledger.entries())
        assert entries == [entry for entry, _ in ledger.after(0, 9)]
        assert entries[-1:] == list(ledger.entries("later")) == list(ledger.entries("later", "other"))
        assert all(entry["ended"] - entry["started"] < 1e30 for entry in entries)


@given(mutated(MANIFEST))
def test_a_damaged_manifest_names_nothing_outside(content):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(TpiError):
        Path(file.name).write_bytes(content)
        assert all(is_inside(path) and len(digest) == 64 for path, _, digest in upload_cache.contents(Path(file.name)))


@given(mutated(b'{"a": 1, "bytes": 2}\nxy') | mutated(b'{"error": "x", "kind": "BadInput", "details": {}}\n'))
def test_a_damaged_message_is_an_error(content):
    with contextlib.suppress(TpiError, EOFError):
        assert isinstance(Wire(io.BytesIO(content), io.BytesIO()).receive()[0], dict)


@given(st.lists(st.text() | out_of("|", "\n", "@", "1", "RUNNING"), max_size=3))
def test_no_name_of_a_job_can_forge_a_row_of_the_queue(names):
    with printing(lambda mark: "".join(f"{mark}1|N/A|main|9|7|0|ada|PENDING||None|vision|{name}\n" for name in names)):
        assert [(job.user, job.name) for job in slurm.queue()] == [("ada", name) for name in names]


@given(mutated(b"1|N/A|main|9|7|0|ada|PENDING||None||x\n") | mutated(b"7|8|2|2|gres:gpu:h100:4|N/A|gpu=2|cpu=8|\n"))
def test_other_output_of_slurm_is_read_or_an_error(output):
    with printing(lambda mark: mark + output.decode(errors="replace")), contextlib.suppress(slurm.SlurmError):
        assert all(isinstance(job.uid, int) for job in slurm.queue())
    with mock.patch.object(slurm, "call", return_value=output.decode(errors="replace")):  # noqa: SIM117
        with contextlib.suppress(slurm.SlurmError):
            assert all(size["gpus"] >= 0 for size in slurm.sizes().values())


@given(out_of(*"a-[],019", "999999999"))
def test_any_list_of_hosts_is_read_or_an_error(nodes):
    with contextlib.suppress(slurm.SlurmError):
        assert len(slurm.hosts(nodes)) <= slurm.MAX_LISTED


def test_lists_of_hosts():
    assert slurm.hosts("a1-[0-2,10],b-jumphost") == ["a1-0", "a1-1", "a1-2", "a1-10", "b-jumphost"]
    with pytest.raises(slurm.SlurmError, match="cannot read"):
        slurm.hosts("a-[0-999999999]")
