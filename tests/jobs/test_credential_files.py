"""The client sets credential files apart from the snapshot, and shows none that an earlier release kept."""

import hashlib
import io
import json
import tarfile
from types import SimpleNamespace

import pytest

from tests.support.client import write_files
from tests.support.keys import KEY
from tests.support.records import answer_locally, job_record, new_record
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats import job_status, job_verbs, layout
from tpi.formats.wire import Wire
from tpi.jobs import credential_files, diff, push, snapshot, stream
from tpi.jobs.credential_files import CredentialCollector
from tpi.jobs.progress import Collector
from tpi.jobs.submission import JobSubmission
from tpi.jobs.walk import Walk
from tpi.node.jobs import credentials, outputs
from tpi.node.rpc import serving
from tpi.spec.job import JobSpec

ROUTE = SimpleNamespace(cluster=SimpleNamespace(id="c"))


def scan(folder, wanted=(), ignore=()):
    """The manifest's files, and the credential files."""
    manifest, withheld = io.BytesIO(), CredentialCollector(folder, wanted)
    mtimes = snapshot.write_manifest(Walk(folder, list(ignore)), manifest, lambda _: None, withheld)
    entries = list(map(json.loads, manifest.getvalue().splitlines()))
    assert len(mtimes) == len(entries)
    return [entry[0] for entry in entries if entry[1] != "d"], sorted(withheld.files)


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    monkeypatch.setattr(snapshot, "_SETTLED_NS", -(10**9))


def test_neither_the_manifest_nor_the_index_has_a_credential_file(tmp_path):
    files = {".env": "TOKEN=1", "tests/key.pem": KEY, ".env.example": "TOKEN=", "v/.env/pyvenv.cfg": "x", ".netrc": "x"}
    write_files(tmp_path, files)
    assert scan(tmp_path, ["!tests/"], [".netrc"]) == ([".env.example", "tests/key.pem", "v/.env/pyvenv.cfg"], [".env"])
    for _ in range(2):  # That the index has the key from the last push does not hide it.
        assert scan(tmp_path) == ([".env.example", "v/.env/pyvenv.cfg"], [".env", ".netrc", "tests/key.pem"])
    assert hashlib.sha256(KEY.encode()).hexdigest() not in snapshot.index_file(tmp_path).read_text()


def test_a_file_that_is_no_key_is_looked_into_once(tmp_path, monkeypatch):
    write_files(tmp_path, {"config.json": "{}" * 100})
    scan(tmp_path)
    monkeypatch.delattr(credentials, "holds_a_key")
    assert scan(tmp_path) == (["config.json"], [])


def test_what_a_link_of_such_a_name_leads_to_is_one_too(tmp_path):
    write_files(tmp_path, {"conf/dev": "TOKEN=1", "src/main.py": "x"})
    (tmp_path / "src/.env").symlink_to("../conf/dev")
    assert scan(tmp_path) == (["src/.env", "src/main.py"], ["conf/dev"])


def test_what_is_too_large_for_a_secret(tmp_path, monkeypatch):
    write_files(tmp_path, {"cartpole.env": bytes(credentials.LARGEST + 1), ".env": "TOKEN=1"})
    list(walk := Walk(tmp_path, []))
    assert walk.warnings() == ["Too large to be sent as secrets, so these are kept as other files are: cartpole.env."]
    assert scan(tmp_path) == (["cartpole.env"], [".env"])
    with pytest.raises(BadInput, match=r"credential_files: cartpole\.env has 1\.0 MiB"):
        scan(tmp_path, ["cart*"])
    monkeypatch.setattr(credential_files, "MOST_BYTES", 3)
    with pytest.raises(BadInput, match="have more than 3 B"):
        scan(tmp_path)


def test_a_rerun_takes_nothing_from_outside_the_folder(tmp_path):
    write_files(tmp_path, {"project/.env": "new", "outside": "private"})
    (tmp_path / "project/.netrc").symlink_to("../outside")
    files = credential_files.read_current(tmp_path / "project", [".env", ".netrc", "../outside", "gone"])
    assert {path: file.content for path, file in files.items()} == {".env": b"new"}


def send_to_an_earlier_cluster(folder, sent, **keys):
    accepted = json.dumps({key: job_record()[key] for key in ("resources", "plan")})
    wire, reporter = Wire(io.BytesIO(f"{accepted}\n".encode()), sent), Collector()
    wire.has_reply = lambda: False
    push._Push(JobSubmission(JobSpec(commands=[], **keys)), folder, reporter)._send_manifest(
        ROUTE, wire, io.BytesIO(), CredentialCollector(folder)
    )
    return reporter.warnings


def test_an_earlier_cluster_is_sent_no_credential_file_and_no_end_of_the_manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "long enough")
    write_files(tmp_path, {"main.py": "x"})
    assert "does not mask secrets" in send_to_an_earlier_cluster(tmp_path, io.BytesIO(), secrets=["TOKEN"])[0]
    write_files(tmp_path, {".env": "TOKEN=1"})
    with pytest.raises(TpiError, match=r"would keep these files with the job: \.env\. Nothing was sent"):
        send_to_an_earlier_cluster(tmp_path, sent := io.BytesIO())
    assert [line[:10] for line in sent.getvalue().splitlines()] == [b'{"mtimes":', b'["main.py"']


def test_a_secret_that_is_too_short_to_mask_is_named(monkeypatch):
    for name, value in {"PIN": "123", "EMPTY": "", "TOKEN": "1234"}.items():
        monkeypatch.setenv(name, value)
    warnings = JobSubmission(JobSpec(secrets=["PIN", "EMPTY", "TOKEN"])).warnings(
        ROUTE.cluster, {"guards_secrets": True}
    )
    assert warnings == ["Not masked in the log, being shorter than 4 bytes: PIN."]


@pytest.fixture
def old_jobs(tmp_path, monkeypatch):
    """Two jobs of an earlier release."""
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    pushed = [{".env": "T=old", "a.py": "1\n"}, {".env": "T=new", "a.py": "2\n", "deploy": KEY}]
    jobs = {f"j-{str(n) * 12}": new_record(tmp_path / str(n), files) for n, files in enumerate(pushed)}

    def source(request):
        job = job_status.without_record(request["id"], "ada", "Completed")
        return outputs.snapshot_listing(jobs[request["id"]], request["paths"]) | {"job": job}

    monkeypatch.setattr(outputs.sweeps, "members", lambda job: [jobs[job]])
    fetch = serving.converse(job_verbs.FETCH, outputs.fetch)
    answer_locally(monkeypatch, serving.table(serving.answer(job_verbs.SOURCE, source), fetch))
    monkeypatch.setattr(diff, "spec_of", lambda _: JobSpec(commands=[]))
    monkeypatch.setattr(diff, "versions_of", lambda _: None)
    for module in (diff, stream):
        monkeypatch.setattr(module, "on_cluster_of", lambda _, action: action(ROUTE))
    return list(jobs)


def test_a_diff_of_old_jobs_shows_no_credentials(old_jobs):
    found = diff.diff(*old_jobs)
    assert found["not_compared"] == [".env"]
    assert [(file["path"], file["change"], bool(file["patch"])) for file in found["files"]] == [
        ("a.py", "changed", True),
        ("deploy", "added", False),
    ]


def test_the_dashboard_is_served_no_credentials_of_an_old_job(old_jobs):
    files = stream.Files(old_jobs[1], "source")
    with tarfile.open(fileobj=io.BytesIO(b"".join(files.tar("x")))) as whole:
        assert (whole.getnames(), files.credential_files) == (["x/a.py"], {".env", "deploy"})
    for path in (".env", "deploy"):
        with pytest.raises(NotFound, match="holding credentials"):
            stream.Files(old_jobs[1], "source", path)
