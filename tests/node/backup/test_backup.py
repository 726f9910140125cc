"""The decisions of backups and restores. tests/e2e/test_backup.py has restic, the bucket and the clusters."""

import io
import json
import os
import stat
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.support.client import write_files
from tests.support.records import bucket, descriptor, dig, new_record
from tpi.errors import TpiError
from tpi.files import walk
from tpi.formats import layout, parsing
from tpi.formats.backup import OVERWRITE, REFUSE, Adoption, Comparison, Survey
from tpi.node import slurm
from tpi.node.backup import adopt, compare, placing, restore, save, survey
from tpi.node.backup import status as backups
from tpi.node.daemon import webhook
from tpi.node.jobs import restored_jobs, status, upload_cache
from tpi.node.jobs.records import Attempt
from tpi.node.slurm import ledger
from tpi.node.system import accounts

DAY, JOB = 86_400, "j-000000000000"
SOURCE = {"cluster": "old", "uuid": "u", "backup": "b-1", "time": "2026-01-01T00:00:00.000Z"}
CLUSTER = descriptor("new", backup=bucket("bucket"), backup_schedule={"every": DAY, "keep": 30})


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """An empty state volume, whose Slurm has no job."""
    top, real = tmp_path / "state", layout.STATE
    for name, path in list(vars(layout).items()):
        if isinstance(path, Path) and path.is_relative_to(real):
            monkeypatch.setattr(layout, name, top / path.relative_to(real))
    monkeypatch.setattr(layout, "UNWRITTEN", top / "unwritten")
    monkeypatch.setattr(layout, "BACKUP_TIMER", top / "timer")
    monkeypatch.setattr(slurm, "queue", lambda *_, **__: [])
    for area in ("home", "jobs", "uploads"):
        (top / area / "ada").mkdir(parents=True)
    return write_files(top, {"cluster/descriptor.json": json.dumps(CLUSTER.to_json()), "timer": ""})


def test_retention_counts_days_that_had_a_backup_and_spares_anyones_last_whole_one():
    def kept(times, days, now, failing_from=float("inf")):
        made = [
            {"id": at, "time": at * DAY, "users": ["ada"], "troubles": ["ada"] * (at >= failing_from)} for at in times
        ]
        return [backup["id"] for backup in save.retained(made, days, now * DAY)]

    assert kept([1.1, 1.5, 2.1, 2.5, 3.1, 4.1, 4.2], 3, 4.2) == [2.5, 3.1, 4.1, 4.2]
    assert kept([1, 2, 3, 400], 3, 400) == [2, 3, 400]
    assert kept([1, 2, 3, 4, 5], 1, 5.5, failing_from=3) == [2, 5]


def test_only_what_has_expired_or_was_cut_off_is_deleted_even_if_the_index_is_lost(tmp_path, monkeypatch):
    index, snapshots, clock = [], set(), [0]
    repository = Mock(index=lambda: list(index), snapshots=lambda: set(snapshots), forget=snapshots.difference_update)
    repository.publish = lambda _, kept: index.__setitem__(slice(None), kept)
    repository.read_back.return_value = set(), set()
    found = {"paths": [], "left_out": {}, "size": 0, "room": 0, "jobs": {}}
    monkeypatch.setattr(save.Repository, "own", lambda _: repository)
    monkeypatch.setattr(save.unsaved_data, "users", lambda: ["ada"])
    monkeypatch.setattr(save.unsaved_data, "as_owner", lambda *_: io.StringIO(json.dumps(found)))
    monkeypatch.setattr(save, "time", Mock(time=lambda: clock[0]))
    monkeypatch.setattr(save, "accounting", Mock())
    monkeypatch.setattr(backups, "note", Mock())
    for name in ("_UNLISTED", "_READ_BACK"):
        monkeypatch.setattr(save, name, tmp_path / name)
    layout.BACKUP.mkdir()

    def back_up(name):
        clock[0] += 2 * 86_400
        snapshots.add(name)
        repository.save.return_value = name, 0, []
        save.save(descriptor("dev", backup_schedule={"keep": 2}), name, print)

    repository.check.side_effect = [None, TpiError("cut off"), None, None, None]
    back_up("a")
    with pytest.raises(TpiError, match="cut off"):
        back_up("b")
    back_up("c")
    back_up("d")
    assert snapshots == {"c", "d"}
    index.clear()
    back_up("e")
    assert snapshots == {"c", "d", "e"}


@pytest.mark.parametrize(
    ("last", "began", "error", "now", "is_due"),
    [
        (None, None, None, 0, True),
        (5, 5, None, DAY, False),
        (5, 5, None, 90 * DAY, True),
        (5, 9, "no bucket", 600, False),
        (5, 9, "no bucket", 4000, True),
        (5, 9, backups.CUT_OFF, 10, True),
        (5, 5, "it lacks files of ada", 4000, False),
    ],
)
def test_when_a_backup_is_due(last, began, error, now, is_due):
    stored = {"last": last, "began": began, "error": error}
    assert backups.is_due(stored, DAY, now) == is_due
    assert not backups.is_due(stored, None, now)


def test_the_webhook_hears_once_of_a_late_backup_but_not_while_a_cluster_catches_up(monkeypatch):
    assert webhook._backup_news(CLUSTER, None) == (None, None)
    backups.note(CLUSTER, {"last": time.time() - 2 * DAY})
    monkeypatch.setattr(webhook.activity, "booted", time.time)
    assert webhook._backup_news(CLUSTER, None) == (None, None)
    monkeypatch.setattr(webhook.activity, "booted", lambda: 0)
    assert webhook._backup_news(CLUSTER, None) == ("The backup of new is overdue.", "overdue")
    assert webhook._backup_news(CLUSTER, "overdue") == (None, "overdue")
    assert backups.summary(replace(CLUSTER, backup=bucket("another bucket")))["last"] is None


def as_root_reads_it(shape, printed):
    return parsing.loads(shape, json.dumps(printed))


def record_of(pushed, **keys):
    record = new_record(layout.JOBS, pushed)
    spec = record.job()["spec"] | {"retries": 2, "retry_on": ["failed"]}
    record.job_file.write_text(json.dumps(record.job() | {"spec": spec, "cluster": "old"} | keys))
    write_files(record.folder, {"attempts/1/submission.json": '{"slurm_id": "7"}'})
    return record


def test_a_survey_leaves_out_credentials_before_they_appear_and_keeps_environments(state):
    record = record_of({"train.py": "1"}, credential_files=["conf/token"])
    write_files(record.folder, {"project.tar": "x", "work.new/conf/token": "x"})
    home = {"notes": "1", ".netrc": "x", ".cache/pip/a": "x", "env/pyvenv.cfg": "", "env/lib/test/.env": "x"}
    write_files(state / "home/ada", home)
    write_files(state, {f"uploads/ada/secrets/{JOB}": "x", "uploads/ada/staging/a": "x", f"jobs/ada/.open/{JOB}": ""})
    found = as_root_reads_it(Survey, survey.survey("ada"))

    assert found["jobs"][JOB]["status"] == "Pending"
    job, digest = f"jobs/ada/{JOB}", next(upload_cache.contents(record.manifest))[2]
    parts = {f"{job}/{name}" for name in os.listdir(record.folder)} - {f"{job}/project.tar", f"{job}/work.new"}
    assert set(found["paths"]) == {"home/ada", f"uploads/ada/{digest[:2]}", *parts}
    assert found["left_out"].keys() == {
        *(f"home/ada/{name}" for name in (".netrc", ".cache", ".ssh/id_tpi", ".ssh/id_tpi.pub")),
        *(f"{job}/{name}" for name in ("work/conf/token", "project.tar", "work.new")),
    }


def test_a_path_that_could_not_be_restored_is_left_out_and_named(state):
    dig(state / "home/ada", 30, "d" * 200)
    left_out = survey.survey("ada")["left_out"]
    assert [path.count("/") for path, kind in left_out.items() if kind == survey.TOO_LONG] == [21]


def test_credentials_in_an_earlier_releases_snapshot_stay_behind_and_the_record_says_so():
    record = record_of({".env": "TOKEN=1", "a.env": "SAME=1", "example": "SAME=1"})
    digests = {path: digest for path, _, digest in upload_cache.contents(record.manifest)}
    found = as_root_reads_it(Survey, survey.survey("ada"))
    assert [path[-64:] for path in found["left_out"] if path.startswith("uploads/")] == [digests[".env"]]
    adopt.adopt(record.folder.parent, found["jobs"], SOURCE)
    assert record.job()["credential_files"] == [".env", "a.env"]
    assert [path for path, _, _ in upload_cache.contents(record.manifest)] == ["example"]


def test_a_restored_job_keeps_the_status_that_only_the_old_ledger_knew_whatever_the_new_one_says():
    record = record_of({}, teardown=True)
    ledger.append(["7", JOB, "0", "ada", "TIMEOUT", "0:0", "1", "2", "3", "old-0"])
    notes = survey.survey("ada")["jobs"]
    layout.LEDGER.unlink()
    ledger.append(["7", JOB, "0", "ada", "COMPLETED", "0:0", "1", "2", "3", "new-0"])
    restored_jobs.add("ada", as_root_reads_it(Adoption, adopt.adopt(record.folder.parent, notes, SOURCE))["jobs"])

    (job,) = status.describe([record])
    assert (job["status"], job["cause"], job["slurm_id"], job["cluster"]) == ("Error", "time_limit", None, "new")
    assert (job["teardown"], job["restored"]) == (False, SOURCE | {"unfinished": False})
    assert [(name, user, each["status"]) for name, user, each in restored_jobs.jobs()] == [(JOB, "ada", "Error")]


def test_an_unfinished_job_is_closed_and_not_retried_and_a_damaged_one_keeps_no_other_out():
    record = record_of({})
    write_files(record.folder, {"attempts/1/state.json": '{"started": 5, "nodes": ["old-0"]}'})
    write_files(record.folder.parent, {"j-damaged00000/job.json": "{"})
    attempt = status.describe([record])[0]["attempts"][-1]
    notes = {name: {"status": "Running", "attempt": attempt, "withheld": []} for name in (JOB, "j-damaged00000")}
    assert as_root_reads_it(Adoption, adopt.adopt(record.folder.parent, notes, SOURCE))["damaged"] == ["j-damaged00000"]
    (job,) = status.describe([record])
    assert (job["status"], job["cause"], job["node"], job["ended"]) == ("Failed", "backup", "old-0", SOURCE["time"])
    assert Attempt(record, 1).is_closed()


def listed(folder):
    """As `restic ls --json` would."""
    for path, entry in sorted(walk(folder), key=lambda each: each[0].split("/")):
        found, kinds = os.lstat(folder / path), {stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink", stat.S_IFREG: "file"}
        size = {"size": found.st_size} if entry.is_file(follow_symlinks=False) else {}
        name, mtime = os.fsencode(path).decode(errors="replace"), datetime.fromtimestamp(found.st_mtime, UTC)
        yield json.dumps({"path": f"/{name}", "type": kinds[stat.S_IFMT(found.st_mode)], "mtime": str(mtime), **size})


def test_only_what_someone_made_is_in_the_way_of_a_restore(state, tmp_path):
    pip, odd = ".config/pip/pip.conf", os.fsdecode(b"caf\xe9")
    home = {"same": "1", odd: "1", "edited": "old", "new/a": "1", "new/b/c": "1", "linked/a": "1", pip: "theirs"}
    others = {f"jobs/ada/{JOB}/job.json": "{}", f"jobs/ada/{JOB}/more": "", "uploads/ada/ab/short": "whole"}
    saved = write_files(tmp_path / "saved", {f"home/ada/{name}": text for name, text in home.items()} | others)
    (saved / "home/ada/.ssh").symlink_to("dotfiles/ssh")
    write_files(state / "home/ada", {"edited": "newer", pip: accounts.first_files()[pip], ".ssh/id_tpi": "key"})
    write_files(state, {f"jobs/ada/{JOB}/job.json": "{}", "uploads/ada/ab/short": "wh"})
    (state / "home/ada/linked").symlink_to(saved / "home/ada/linked")
    for name in ("same", odd):
        os.link(saved / "home/ada" / name, state / "home/ada" / name)

    found = as_root_reads_it(Comparison, compare.compare("ada", SOURCE, listed(saved)))
    assert found["new"] == {"home/ada/new": 4 * 4096}
    assert list(found["stale"]) == [f"home/ada/{pip}", "uploads/ada/ab/short"]
    assert list(found["differs"]) == ["home/ada/edited", "home/ada/linked"]

    write_files(state, {f"jobs/ada/{JOB}/job.json": json.dumps({"restored": SOURCE | {"unfinished": True}})})
    assert f"jobs/ada/{JOB}" not in compare.compare("ada", SOURCE, listed(saved))["differs"]
    assert f"jobs/ada/{JOB}" in compare.compare("ada", SOURCE | {"backup": "b-2"}, listed(saved))["differs"]


@pytest.mark.parametrize("replace", [False, True])
def test_nothing_is_moved_through_a_symlink(state, tmp_path, replace):
    staging = write_files(tmp_path / "staging", {"home/ada/folder/file": "restored", "home/ada/link": "restored"})
    outside = write_files(tmp_path / "outside", {"file": "untouched"})
    (state / "home/ada/folder").symlink_to(outside)
    (state / "home/ada/link").symlink_to(outside / "file")
    assert not placing.move(staging, state, "home/ada/folder/file", replace=replace)
    assert placing.move(staging, state, "home/ada/link", replace=replace) == replace
    assert placing.move(staging, state, "home/ada/folder", replace=replace) == replace
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "untouched"}


def test_what_appears_meanwhile_stays_and_a_folder_is_never_deleted(state, tmp_path):
    staging = write_files(tmp_path / "staging", {"home/ada/file": "restored", "home/ada/thing": "restored"})
    home = write_files(state / "home/ada", {"file": "just written", "thing/inside": "work"})
    assert not placing.move(staging, state, "home/ada/file", replace=False)
    assert placing.move(staging, state, "home/ada/thing", replace=True)
    assert [(home / name).read_text() for name in ("file", "thing")] == ["just written", "restored"]
    assert [path.read_text() for path in home.glob("thing.before-restore-*/inside")] == ["work"]


@pytest.mark.parametrize(
    ("on_conflict", "room", "refusal"),
    [(REFUSE, 1, "other versions of home/ada/notes"), (OVERWRITE, 1 << 60, r"it needs [\d.]+ TiB on 'new'")],
)
def test_a_restore_is_refused_before_anything_is_fetched(monkeypatch, on_conflict, room, refusal):
    monkeypatch.setattr(restore, "Bucket", lambda *_: None)
    monkeypatch.setattr(restore, "Repository", lambda *_: None)
    monkeypatch.setattr(restore, "_plan", lambda *_: restore._Plan({"home/ada/notes": True}, ["home/ada/notes"], room))
    request = {"source": SOURCE, "password": "", "users": {"ada": {"uid": os.getuid()}}, "on_conflict": on_conflict}
    with pytest.raises(TpiError, match=refusal):
        restore.restore(CLUSTER, request, print)
