"""Three people push jobs while everything around them breaks. `--soak-jobs` and `--soak-seed` choose the run.

The seed fixes the jobs and the order of the faults. Where each one lands depends on the machine's timing too.
"""

import collections
import contextlib
import hashlib
import json
import random
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.client import in_a_workspace, new_key, until
from tests.support.faults import Faults, see_through, with_a_small_disk
from tests.support.researchers import WITNESS, Researcher
from tests.support.unattended import on

pytestmark = [pytest.mark.slow, pytest.mark.in_order, pytest.mark.timeout(5400)]

NAMES, NODES = ("ada", "bob", "eve"), ("jumphost", "0", "1")
BUCKETS = ("kept", "results")
QUEUED_AT_MOST = 4  # For each person, who then waits.
NOTICED_WITHIN = 60  # Seconds for which a fault can still fail a job after it has been put right.


class Soak:
    def __init__(self, operator, jobs, seed):
        self.operator, self.jobs, self.rng = operator, jobs, random.Random(seed)
        self.people = [
            Researcher(name, operator.but(TPI_SSH_KEY=operator.home / name, TPI_USER=name), seed) for name in NAMES
        ]
        self.is_over = False

    def create(self):
        self.operator("storage", "create", "1", "--name", "witness", "--no-input")
        for bucket in BUCKETS:
            self.operator("storage", "create", "--type", "object", "--name", bucket, "--no-input")
        users = {name: {"keys": new_key(self.operator.home / name)} for name in NAMES}
        self.operator.edit_stack(
            "soak", instance_type="2xH100", nodes=2, users=users, storage=["witness", "results"], archive="kept"
        )
        see_through(self.operator, "create", "soak", self.rng, within=15, kills=2)
        self.faults = Faults(self.operator, "soak", BUCKETS, self.rng)

    def _pushed(self):
        return sum(bool(errand.id) for person in self.people for errand in person.errands)

    def _work(self, person):
        try:
            while self._pushed() < self.jobs and not self.is_over:
                person.follow_up(person.push())
                until(lambda: self.is_over or person.unfinished() in range(QUEUED_AT_MOST), 400, pause=1)
        except BaseException:
            self.is_over = True
            raise

    def run(self):
        kinds = Faults.KINDS
        deck = [kind for _ in range(max(1, self.jobs // 50)) for kind in self.rng.sample(kinds, len(kinds))]
        with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "is_over", True)
            working = [pool.submit(self._work, person) for person in self.people]
            for number, kind in enumerate(deck):
                while self._pushed() < (number + 0.5) * self.jobs / len(deck) and not self.is_over:
                    time.sleep(0.2)
                self.faults.inflict(kind)
            for each in working:
                each.result()
        for person in self.people:
            until(lambda person=person: person.unfinished() == 0, 400, pause=1)

    def witnessed(self):
        """For each job, and each of its attempts, what each rank has said."""
        said = collections.defaultdict(lambda: collections.defaultdict(lambda: collections.defaultdict(list)))
        for line in self.faults.as_root("jumphost", f"cat {WITNESS}/*").splitlines():
            job, attempt, rank, word = line.split()
            said[job][int(attempt)][int(rank)].append(word)
        return said

    def outcomes(self):
        """Each job that the cluster has, with its person and errand."""
        for person in self.people:
            errands = {errand.title: errand for errand in person.errands}
            yield from ((person, errands[job["title"]], job) for job in person.finals.values())


@pytest.fixture(scope="module")
def soak(request, tmp_path_factory):
    jobs, seed = (request.config.getoption(f"--soak-{name}") for name in ("jobs", "seed"))
    operator = with_a_small_disk(in_a_workspace(tmp_path_factory.mktemp("soak")), 150 + 3 * jobs)
    try:
        (found := Soak(operator, jobs, seed)).create()
        found.run()
        statuses = collections.Counter(job["cause"] or job["status"] for _, _, job in found.outcomes())
        print(f"{dict(statuses)}, {sum(p.kills for p in found.people)} kills, {len(found.faults.history)} faults")
        yield found
    finally:
        operator.clean_up()


def test_every_acknowledged_push_is_one_job(soak):
    for person in soak.people:
        assert {errand.id for errand in person.errands} - {None} <= person.finals.keys()
        titles = [job["title"] for job in person.finals.values()]
        assert len(set(titles)) == len(titles)
    assert sum(job["status"] == "Completed" for _, _, job in soak.outcomes()) > soak.jobs / 4


def test_no_job_ran_twice_unasked_or_on_half_of_its_files(soak):
    said = soak.witnessed()
    retries = {job["id"]: errand.retries for _, errand, job in soak.outcomes()}
    for job, attempts in said.items():
        assert max(attempts) <= 1 + retries[job]
        for words in (words for ranks in attempts.values() for words in ranks.values()):
            assert words in (["begun"], ["begun", "done"], ["begun", "erred"]), job


def test_every_status_is_true(soak):
    said = soak.witnessed()
    for _, errand, job in soak.outcomes():
        last_words = [words[-1] for words in said[job["id"]][len(job["attempts"])].values()]
        is_true = {
            "Completed": last_words == ["done"] * errand.nodes,
            "Error": "erred" in last_words,
            "Canceled": errand.was_asked_to_cancel,
            "Failed": (job["cause"] == "not_queued" and not errand.id and not last_words)
            or any(
                start < job["seen"] and errand.began < end + NOTICED_WITHIN
                for kind, start, end in soak.faults.history
                if kind not in ("connections", "s3_server")
            ),
        }
        assert is_true[job["status"]], (job, last_words, soak.faults.history)


def test_the_ledger_has_each_run_once_unless_slurm_forgot_it(soak):
    def may_be_forgotten(run):
        began = datetime.fromisoformat(run["started"]).timestamp()
        crashes = (times for kind, *times in soak.faults.history if kind in ("controller", "login_node"))
        return any(start - 10 < began < end + 2 for start, end in crashes)

    def counted():
        entries = collections.Counter()
        for line in soak.faults.as_root("jumphost", "cat /var/lib/tpi/cluster/ledger.jsonl").splitlines():
            with contextlib.suppress(ValueError):  # The full disk cut it short.
                entries[(entry := json.loads(line))["name"], entry["slurm_id"]] += 1
        return {run: entries[run] for run in runs if entries[run] != 1}

    attempts = [(job["id"], run) for _, _, job in soak.outcomes() for run in job["attempts"] if run["started"]]
    runs = [(job, run["slurm_id"]) for job, run in attempts if not may_be_forgotten(run)]
    with contextlib.suppress(AssertionError):
        until(lambda: not counted(), 60, pause=2)
    assert counted() == {}


def test_outputs_match_their_checksums(soak):
    for person, errand, job in soak.outcomes():
        if job["status"] == "Completed":
            person.client("job", "pull", job["id"], "--force")
            assert (errand.folder / "result").read_bytes() == errand.result
            assert not (errand.folder / ".tpi-partial").exists()


def test_the_cluster_is_left_idle_and_clean(soak):
    as_root = soak.faults.as_root
    until(lambda: as_root("jumphost", "squeue -h; sinfo -h -p main -o %t") == "idle", 180, pause=2)
    saved = """cat /var/lib/tpi/cluster/archived/*/*.json | grep -c '"archive": "' || true"""
    jobs = sum(len(person.finals) for person in soak.people)
    until(lambda: int(as_root("jumphost", saved)) == jobs, 300 + 10 * jobs, pause=2)  # Their owners pack them.
    for person in soak.people:
        person.client("job", "gc", "--all")
        assert person.unfinished() == 0
    soak.operator.disconnect()
    held = "find /var/lib/tpi/jobs /var/lib/tpi/uploads -name lock ! -exec flock -n {} true ';' -print"
    left = "find /var/lib/tpi/uploads/*/staging /var/lib/tpi/jobs/*/.open -mindepth 1 2>/dev/null"
    theirs = f"pgrep -a -u {','.join(NAMES)} | grep -vE 'systemd --user|sd-pam'"  # When those end is logind's affair.
    for node in NODES:
        script = f"{theirs}; pgrep -a slurmstepd; {held}; {left}; true"
        with contextlib.suppress(AssertionError):
            until(lambda node=node, script=script: not as_root(node, script), 60, pause=1)
        assert as_root(node, script) == ""


def processes_of(client):
    """Those on this machine that its commands have started, apart from the container engine's own."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TPI_HOME={client.env['TPI_HOME']}\0".encode() in (folder / "environ").read_bytes():
                found.append((folder / "comm").read_text().strip())
    return [name for name in found if name not in ("conmon", "aardvark-dns")]


@pytest.fixture(scope="module")
def before_the_teardown(soak):
    """The checksum of each file that a job left in a working folder or a home. The cluster is gone afterwards."""
    operator, leftovers = soak.operator, soak.operator.leftovers("soak")
    places = "jobs/*/j-*/work*/result jobs/*/j-*/work*/checkpoints jobs/*/j-*/work*/.hidden home/*/.soak"
    lines = soak.faults.as_root("jumphost", f"cd /var/lib/tpi; find {places} -type f -exec sha256sum {{}} +")
    _, _, job = next(soak.outcomes())
    operator("job", "cancel", job["id"], "--teardown")
    until(lambda: not on(operator, "soak"), 600 + 3 * soak.jobs, pause=1)
    said = operator.json("cluster", "info", "soak")["stopped_itself"]
    assert (said["why"], said["kept"]) == ("teardown", None)
    see_through(operator, "destroy", "soak", soak.rng, within=6, kills=2)
    assert leftovers() == []
    return {path: digest for digest, path in map(str.split, lines.splitlines())}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.mark.usefixtures("before_the_teardown")
def test_a_teardown_whose_destroy_is_killed_leaves_nothing_but_the_archive(soak):
    assert list(soak.operator.home.glob("**/.pulumi/locks/**/*.json")) == []
    until(lambda: not processes_of(soak.operator))
    for person in soak.people:
        assert person.look().keys() == person.finals.keys()


def test_the_archive_has_every_byte_that_any_job_wrote(soak, before_the_teardown, tmp_path):
    def pull(outcome):
        person, _, job = outcome
        person.client("job", "pull", job["id"], "--all", "--to", tmp_path / job["id"])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(pull, soak.outcomes()))
    for _, errand, job in soak.outcomes():
        if job["status"] == "Completed":
            assert (tmp_path / job["id"] / "result").read_bytes() == errand.result
            for name in ("checkpoints/undeclared", ".hidden/state"):
                assert (tmp_path / job["id"] / name).read_bytes() == errand.undeclared(job["id"])
    for path, digest in before_the_teardown.items():
        if path.startswith("jobs/"):
            job, _, name = path.split("/", 4)[2:]
            versions = (tmp_path / job / name, *(tmp_path / job).glob(f"node-*/{name}"))
            assert digest in [sha256(file.read_bytes()) for file in versions], path


def test_every_home_and_bucket_object_outlives_the_cluster(soak, before_the_teardown, tmp_path):
    homes = {}
    for home in soak.operator.json("cluster", "homes", "soak"):
        soak.operator("storage", "cp", home["file"], file := tmp_path / f"{home['user']}.tar")
        with tarfile.open(file) as tar:
            hidden = (member for member in tar if member.isfile() and member.name.startswith("./.soak/"))
            homes |= {f"home/{home['user']}/{each.name[2:]}": sha256(tar.extractfile(each).read()) for each in hidden}
    assert homes == {path: digest for path, digest in before_the_teardown.items() if path.startswith("home/")}
    soak.operator("storage", "cp", "results:", tmp_path / "results")
    for person, errand, job in soak.outcomes():
        for rank in range(errand.nodes) if job["status"] == "Completed" else ():
            content = errand.undeclared(job["id"])
            assert homes[f"home/{person.name}/.soak/{job['id']}.{rank}"] == sha256(content)
            assert (tmp_path / "results" / job["id"] / str(rank)).read_bytes() == content


def test_clusters_come_and_go_however_often_that_is_killed(request, operator, project):
    jobs, seed = (request.config.getoption(f"--soak-{name}") for name in ("jobs", "seed"))
    rng = random.Random(seed)
    operator.edit_stack("x", instance_type="1xH100")
    for _ in range(max(1, jobs // 40)):
        see_through(operator, "create", "x", rng, within=8, kills=2)
        assert operator.output(project, ["echo ran"]) == "ran\n"
        leftovers = operator.leftovers("x")
        see_through(operator, "destroy", "x", rng, within=4, kills=2)
        assert leftovers() == []
    until(lambda: not processes_of(operator))
