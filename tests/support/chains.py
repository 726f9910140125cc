"""Jobs that take files from each other, with no cluster: real records and files, and a stand-in for Slurm."""

import contextlib
import itertools
import json
import os

from tests.support.client import write_files
from tests.support.records import begin, descriptor, job_record, new_record, unprivileged
from tpi.files import write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.jobs import orders, outputs, reconcile, records, staging, team_jobs
from tpi.node.jobs.records import Attempt, Record
from tpi.node.rpc import job_sources


def files_in(folder):
    """The text of each file, through symlinks."""
    walked = ((root, name) for root, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path := f"{root}/{name}", folder): read(path) for root, name in walked}


def read(path):
    with open(path) as file:
        return file.read()


class Jobs:
    """Ada's. `released` has those that Slurm was told to start."""

    def __init__(self, folder):
        self.folder, self.released, self._numbers = folder, [], itertools.count(1)

    def call(self, *command, **_):
        if command[:2] == ("scontrol", "release"):
            self.released.append(f"j-{int(command[2]):012}")
        return ""

    def request(self, rerun_of=None, resume=False, members=(), **settings):
        spec, job = job_record(**settings)["spec"], f"j-{next(self._numbers):012}"
        members = [{"id": f"j-{next(self._numbers):012}", "values": values} for values in members]
        request = {"id": job, "spec": spec, "members": members, "rerun_of": rerun_of, "resume": resume}
        return request | job_sources.check(request)

    def push(self, pushed=None, sweep=None, **settings):
        """Put a job's record in place, as `submit` does."""
        request = self.request(**settings)
        record, push = Record.of(request["id"]), self.folder / f"push-{request['id']}"
        new_record(layout.JOBS, pushed or {}, workers=0).folder.rename(record.folder)
        folders = sorted({os.path.dirname(name) for name in pushed or ()} - {""})
        record.manifest.write_text("".join(json.dumps([name, "d"]) + "\n" for name in folders) + read(record.manifest))
        orders.make_way(request, record.manifest)
        job = (
            job_record()
            | {key: request[key] for key in ("id", "spec", "rerun_of")}
            | ({"sweep": sweep} if sweep else {})
        )
        write_json(record.job_file, job := orders.added_to(job, request))
        push.mkdir()
        orders.mark(record, job, push)
        record.mark_open(orders.with_awaited(request, []))
        Attempt(record, 1).folder.mkdir(parents=True)
        write_json(Attempt(record, 1).submission, {"slurm_id": str(int(record.id[2:]))})
        return record

    def staged(self, pushed=None, **settings):
        staging.main((record := self.push(pushed, **settings)).id)
        return record

    def end(self, record, status="Completed", saves=True):
        attempt = begin(record)
        if saves:
            outputs.save(attempt, record.job()["spec"]["outputs"])
        write_json(attempt.state_file, {"status": status, "started": 1, "ended": 2})
        reconcile.forget(record)
        return record

    def ran(self, written, pushed=None, status="Completed", saves=True, links=(), outputs=("**",), **settings):
        record = self.push(pushed, outputs=list(outputs), **settings)
        staging.stage(record)
        write_files(record.work, written)
        for name, target in dict(links).items():
            (record.work / name).symlink_to(target)
        return self.end(record, status, saves)

    def sweep(self, *runs, name="s-000000000001"):
        """Of jobs with N from 1, each of which wrote these files."""
        jobs = [
            self.ran(written, sweep={"id": name, "values": {"N": str(number)}}, **settings)
            for number, (written, settings) in enumerate(runs, 1)
        ]
        write_json(layout.JOBS / f"ada/{name}.json", {"jobs": [job.id for job in jobs]})
        return name, jobs


@contextlib.contextmanager
def adas_jobs(monkeypatch):
    with unprivileged() as folder:
        state, jobs = folder / "state", Jobs(folder)
        (state / "jobs/ada").mkdir(parents=True)
        (folder / "view").symlink_to(state)
        places = {"JOBS": "jobs", "UPLOADS": "uploads", "LEDGER": "ledger", "RESTORED": "restored", "STATE": ""}
        for name, place in places.items():
            monkeypatch.setattr(layout, name, state / place)
        monkeypatch.setattr(layout, "READ_ONLY_STATE", folder / "view")
        monkeypatch.setattr(Descriptor, "read", lambda _: descriptor())
        monkeypatch.setattr(records, "current_user", lambda: "ada")
        monkeypatch.setattr(team_jobs, "_queue", list)
        monkeypatch.setattr(slurm, "call", jobs.call)
        yield jobs
