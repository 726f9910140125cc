"""The people of the soak test. Each job tells a witness, on a volume of its own, what really became of it."""

import hashlib
import json
import random
import time
from dataclasses import dataclass, field

from tests.support.client import job_file, write_files
from tests.support.faults import killed_after
from tpi.node.jobs.records import FINAL

WITNESS = "/mnt/shared-witness"
BUCKET = "/mnt/object-results"
KILLED = 0.3  # The share of commands that get SIGKILL, if they have not ended first.

_SCRIPT = f"""
tell() {{ echo "$TPI_JOB_ID $TPI_ATTEMPT $TPI_NODE_RANK $1" >> {WITNESS}/$USER; }}
tell begun
sha256sum --quiet --check sums || {{ tell half-uploaded; exit 1; }}
sleep "$1"
cat data/* > result || {{ tell erred; exit 1; }}
own() {{ mkdir -p "${{1%/*}}" && {{ echo "$TPI_JOB_ID"; head -c 20000 result; }} > "$1.new" && mv "$1.new" "$1"; }}
own checkpoints/undeclared && own .hidden/state && own ~/.soak/$TPI_JOB_ID.$TPI_NODE_RANK &&
  own {BUCKET}/$TPI_JOB_ID/$TPI_NODE_RANK || {{ tell erred; exit 1; }}
[ "$2" = 0 ] || {{ tell erred; exit "$2"; }}
tell done
"""


@dataclass
class Errand:
    """A job, as whoever pushed it knows it."""

    title: str
    folder: object
    result: bytes
    retries: int
    nodes: int
    is_to_cancel: bool
    began: float = field(default_factory=time.time)
    id: str | None = None  # Once the push is acknowledged.
    was_asked_to_cancel: bool = False

    def undeclared(self, job):
        """What it writes beside its output: in its folder, in its owner's home and in the bucket."""
        return f"{job}\n".encode() + self.result[:20_000]


class Researcher:
    def __init__(self, name, client, seed):
        self.name, self.client, self.rng = name, client, random.Random(f"{seed} {name}")
        self.errands, self.finals, self.kills = [], {}, 0
        self._usual = {}

    def _job(self, verb, *arguments):
        """The output, unless the command failed or was killed."""
        is_killed, share, started = self.rng.random() < KILLED, self.rng.uniform(0.2, 1), time.time()
        patience = share * self._usual.get(verb, 1) if is_killed else 300
        status, out, _ = killed_after(patience, self.client, "job", verb, *arguments)
        assert is_killed or status >= 0, f"`job {verb}` hung"
        self.kills += status < 0
        if status == 0:
            self._usual[verb] = min(3, time.time() - started)
        return out.strip() if status == 0 else None

    def push(self):
        rng, title = self.rng, f"{self.name}-{len(self.errands)}"
        data = {f"data/{number:02}": rng.randbytes(rng.choice([0, 100, 30_000])) for number in range(30)}
        sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in data.items())
        folder = write_files(self.client.home / "projects" / title, data | {"sums": sums, "run.sh": _SCRIPT})
        keys = {"retries": rng.choice([0, 0, 2]), "nodes": rng.choice([1, 1, 1, 2])}
        errand = Errand(title, folder, b"".join(data.values()), **keys, is_to_cancel=rng.random() < 0.2)
        command = f"sh run.sh {rng.choice([0, 1, 3]) + 6 * errand.is_to_cancel} {rng.choice([0, 0, 0, 0, 3])}"
        self.errands.append(errand)
        errand.id = self._job("push", job_file(folder, [command], title=title, gpus=1, outputs="result", **keys))
        return errand

    def follow_up(self, errand):
        if errand.id and errand.is_to_cancel:
            time.sleep(self.rng.uniform(0, 2))
            errand.was_asked_to_cancel = True
            self._job("cancel", errand.id, "--grace", "2")
        if ended := [each for each in self.errands if each.id in self.finals]:
            self._job("pull", self.rng.choice(ended).id, "--force")

    def look(self):
        """The jobs, if the cluster answers. What has once been shown as final must never be shown as anything else."""
        listed = self.client("job", "list", "--json", status=None)
        if listed.returncode or listed.err:
            return None
        jobs = {job["id"]: job for job in json.loads(listed.out)}
        for name, job in self.finals.items():
            assert jobs[name]["status"] == job["status"], (job, jobs[name])
        self.finals = {n: j | {"seen": time.time()} for n, j in jobs.items() if j["status"] in FINAL} | self.finals
        return jobs

    def unfinished(self):
        jobs = self.look()
        return None if jobs is None else len(jobs) - len(self.finals)
