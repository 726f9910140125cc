"""Credential files: which they are, what of them is masked, and that only the running job has them."""

import os
import tarfile

import pytest

from tests.support.client import write_files
from tests.support.keys import BODY, KEY, SERVICE_ACCOUNT, pem
from tests.support.records import begin, new_record, served, unprivileged
from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import layout, manifest
from tpi.node.jobs import credentials, extra_files, job_secrets, outputs, pack, reconcile, upload_cache
from tpi.node.jobs.job_secrets import SecretFile
from tpi.node.jobs.workdirs import WorkingFolder
from tpi.node.rpc import submit
from tpi.node.runner import workdir
from tpi.node.runner.frameworks import Place

ENV = "API_TOKEN=s3cr3t-value\nEPOCHS=100000\n"
SENT = {".env": ENV, "conf/deploy": KEY}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        *((name, "x") for name in (".env", "a/.env.production", "prod.env", ".netrc", "id_rsa", "a/.aws/credentials")),
        *((name, "x") for name in (".ssh/work", ".gnupg/private-keys-v1.d/a.key", "client.p12")),
        *(
            (name, "x")
            for name in (".env~", ".env-prod", ".env_local", ".cache/huggingface/token", ".dvc/config.local")
        ),
        (".git/worktrees/a/modules/lib/config", f'[remote "origin"]\n\turl = https://ada:{"p" * 30}@example.invalid/a'),
        (".git/worktrees/a/config.worktree", f"[http]\n\textraheader = Authorization: Basic {'p' * 40}"),
        (".git/modules/lib/config", f'[remote "origin"]\n\turl = https://ada:{"p" * 30}@example.invalid/a'),
        *(("deploy", pem(label)) for label in ("OPENSSH PRIVATE KEY", "RSA PRIVATE KEY", "PGP PRIVATE KEY BLOCK")),
        ("both.pem", pem("CERTIFICATE") + KEY),
        ("notepad.txt", "\ufeff\r\n" + KEY.replace("\n", "\r\n")),
        ("project-1234.json", SERVICE_ACCOUNT),
        ("age.txt", f"# created: today\n# public key: age1\nAGE-SECRET-KEY-1{'Q' * 58}\n"),
        (".git/config", f'[core]\n\tbare = false\n[remote "origin"]\n\turl = https://ada:{"p" * 9}@example.invalid/a'),
    ],
)
def test_a_file_that_holds_credentials(path, content):
    assert credentials.Detector().matches(path, len(content), content.encode)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        *((name, "x") for name in (".env.example", ".env.local.sample", "example.env", "id_rsa.pub", ".ssh/config")),
        *((name, "x") for name in (".env/bin/activate", ".env/pyvenv.cfg", "env", "environment.yml")),
        *((name, "x") for name in (".env-example", ".env_sample", ".env_py312/pyvenv.cfg", ".environment")),
        (".env", ""),
        pytest.param("cartpole.env", "x" * (credentials.LARGEST + 1), id="large"),
        ("ca.pem", pem("CERTIFICATE") + pem("PUBLIC KEY")),
        ("test_tls.py", f'KEY = """\n{KEY}"""'),
        ("README", f"Your key looks like this:\n\n{KEY}"),
        (".git/config", '[core]\n\tbare = false\n[remote "origin"]\n\turl = https://ada@example.invalid/team/a.git'),
    ],
)
def test_a_file_that_holds_none(path, content):
    assert not credentials.Detector().matches(path, len(content), content.encode)


def test_the_job_file_has_the_last_word():
    detector = credentials.Detector(["/settings.yaml", "!tests/", "tests/real.env"])
    paths = ["settings.yaml", "a/settings.yaml", "tests/tls/id_rsa", "tests/real.env", ".env"]
    assert [path for path in paths if detector.matches_by_name(path, 1)] == ["settings.yaml", "tests/real.env", ".env"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (ENV + "MODEL=llama-3-70b\nMAX_TOKENS=1000000\nTOKENIZER=sentencepiece\nTOKEN_LIMIT=100000", ["s3cr3t-value"]),
        ("export DB_PASSWORD='two words' # why\r\nWANDB_API_KEY = 0123abcd # mine\r\n", ["two words", "0123abcd"]),
        (
            'SECRET_KEY_BASE="a long one, this"\nTOKEN_FILE=a-long-file-name\nKEY=${OTHER}\nSSH_KEY=~/.ssh/id',
            ["a long one, this"],
        ),
        ("DATABASE_URL=postgres://ada:hunter22@db.invalid/runs\nHF=hf_" + "a" * 30, ["hunter22", "hf_" + "a" * 30]),
        ("machine example.invalid\n  login ada\n  password hunter22\n", ["hunter22"]),
        ("db.invalid:5432:*:ada:hunter22\n", ["hunter22"]),
        ('{"auths": {"example.invalid": {"auth": "YWRhOmh1bnRlcjIy"}}}', ["YWRhOmh1bnRlcjIy"]),
        ("[default]\naws_secret_access_key = /Ab1/Cd2+Ef3\nregion = us-east-1\n", ["/Ab1/Cd2+Ef3"]),
        (
            "SECRET_KEY=hunter22\nAPI_KEY_PROD=0123456789ab\nPASSWORD='$ecret123'",
            ["hunter22", "0123456789ab", "$ecret123"],
        ),
        ("machine example.invalid login ada password hunter22\n", ["hunter22"]),
        ("# The password should be long.\nEOS_TOKEN=<|endoftext|>\nAPI_KEY=$OTHER_KEY\nTOKEN=\nA=123456", []),
        (KEY, BODY.split()),
    ],
)
def test_only_what_is_plainly_secret_is_masked(content, values):
    assert credentials.values_in(content.encode()) == {value.encode() for value in values}


@pytest.mark.parametrize(
    "line",
    [
        'DB="host=db password=hunter22 user=ada"',
        'STORAGE="AccountName=lab;AccountKey=hunter22;EndpointSuffix=example.invalid"',
        "URL='https://example.invalid/data?token=hunter22'",
        "URL=https://example.invalid/data?api_key=hunter22&page=1",
        "export HF_TOKEN=hunter22 EPOCHS=3",
    ],
)
def test_a_secret_amid_other_settings_is_masked(line):
    assert b"hunter22" in credentials.values_in(line.encode())


def test_the_lines_of_a_key_inside_json_are_masked():
    assert credentials.values_in(SERVICE_ACCOUNT.encode()) >= set(BODY.encode().split())


@pytest.fixture
def folder(monkeypatch):
    with unprivileged() as made:
        for name, place in {"UPLOADS": made / "uploads", "JOBS": made, "SCRATCH": made}.items():
            monkeypatch.setattr(layout, name, place)
        yield made


def running(folder, wanted=(), workers=1, **spec):
    """The record of a job that was sent credential files, and has them in its folders."""
    record = new_record(folder, {"train.py": "code"}, wanted, workers)
    job = record.job()
    write_json(record.job_file, job | {"credential_files": sorted(SENT), "spec": job["spec"] | spec})
    record.secrets.parent.mkdir()
    write_json(
        record.credential_files, job_secrets.encode({path: SecretFile(its.encode()) for path, its in SENT.items()})
    )
    for work in WorkingFolder.all(record):
        job_secrets.write_credential_files(work.folder, record)
    return record


def holders(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in files if path.read_text() in SENT.values())


def test_the_files_are_private_are_no_results_and_go_with_the_job(folder, monkeypatch):
    record = running(folder, ["**"], workers=2)
    assert ((record.work_of(1) / ".env").read_text(), (record.work / "conf/deploy").stat().st_mode & 0o777) == (
        ENV,
        0o600,
    )
    (record.work / "settings").symlink_to(".env")
    assert served(record, monkeypatch, everything=True) == {"train.py": "code", "settings": "-> .env"}
    (record.work / "conf").chmod(0)
    reconcile.forget(record)
    assert (holders(folder), os.listdir(record.secrets.parent)) == ([], [])
    with pytest.raises(TpiError, match="secrets are gone"):
        job_secrets.write_credential_files(record.work, record)


def test_what_the_job_changed_survives_a_retry_and_the_end_and_can_be_pulled(folder, monkeypatch):
    record = running(folder, ["**"])
    changed = {".env": ENV + "NEW=1\n"}
    write_files(record.work, changed)
    (record.work / "conf/deploy").unlink()
    job_secrets.write_credential_files(record.work, record)
    assert (record.work / "conf/deploy").read_text() == KEY
    assert job_secrets.remove_credential_files(record) == [".env"]
    outputs.save(begin(record), ["**"])
    reconcile.forget(record)
    assert served(record, monkeypatch) == {"train.py": "code"}
    assert served(record, monkeypatch, [".env"]) == changed
    assert extra_files.find("ada", record.id, unlock=True).left_out == {".env": "credential"}


def test_saved_outputs_outlast_damage_to_the_record(folder, monkeypatch):
    outputs.save(begin(record := running(folder, ["**"])), ["**"])
    record.job_file.write_text("{")
    reconcile.forget(record)
    assert (served(record, monkeypatch), holders(folder)) == ({"train.py": "code"}, [])


def test_no_file_is_put_or_removed_through_a_symlink(folder):
    record, storage = running(folder), folder / "storage"
    (record.work / "conf").rename(storage)
    (record.work / "conf").symlink_to(storage)
    assert (job_secrets.remove_credential_files(record), os.listdir(storage)) == ([], ["deploy"])
    (storage / "deploy").unlink()
    job_secrets.write_credential_files(record.work, record)
    assert os.listdir(storage) == []


OWN_KEY = KEY.replace(BODY, BODY.swapcase())
WRITTEN = {"out/code/.env": ENV, "out/new.pem": OWN_KEY, "out/run.env": "LOSS=1", "out/login.env": "T=s3cr3t-value"}


@pytest.mark.parametrize(
    ("wanted", "spec", "saved"),
    [
        (["**"], {}, ["train.py"]),
        (["out/"], {}, ["out/new.pem", "out/run.env"]),
        (["out/login.env"], {}, ["out/login.env"]),
        (["*"], {"credential_files": ["!*.pem"]}, ["out/new.pem", "train.py"]),
    ],
)
def test_what_the_job_made_is_saved_if_it_is_asked_for_and_repeats_no_secret(folder, monkeypatch, wanted, spec, saved):
    record = running(folder, wanted, **spec)
    write_files(record.work, WRITTEN)
    job_secrets.remove_credential_files(record)
    warnings = outputs.save(begin(record), wanted)[1]
    assert sorted(served(record, monkeypatch)) == saved
    assert any("out/code/.env was not saved: it holds" in each for each in warnings) == ("out/login.env" not in wanted)
    assert served(record, monkeypatch, everything=True).items() >= WRITTEN.items()


@pytest.mark.parametrize(
    ("wanted", "written", "is_saved"),
    [
        ("conf/", {"conf/deploy": OWN_KEY}, True),
        ("**", {"conf/deploy": OWN_KEY}, False),
        ("conf/", {"conf/deploy": KEY + OWN_KEY}, False),
        (".e*", {".env": "EPOCHS=100000\nAPI_TOKEN=refreshed\n"}, False),
    ],
)
def test_a_file_that_was_sent_is_a_result_once_the_job_has_made_it_anew(folder, monkeypatch, wanted, written, is_saved):
    """As in every run after the first, whose pull has put that result in the project."""
    record = running(folder, [wanted])
    write_files(record.work, written)
    job_secrets.remove_credential_files(record)
    outputs.save(begin(record), [wanted])
    assert (served(record, monkeypatch).items() >= written.items()) == is_saved


def test_a_throwaway_copy_has_the_files_and_the_tar_file_does_not(folder):
    record = running(folder)
    (attempt := begin(record)).log(1).parent.mkdir()
    workdir.pack(record, "tpi-j-test")
    with tarfile.open(record.packed) as tar:
        assert tar.getnames() == [".", "./train.py"]
    (scratch := folder / "scratch").mkdir()
    other = workdir.Workdir(attempt, Place(1, ["a", "b"], 1), scratch, shared=True, prepares=True)
    other.make()
    assert holders(scratch) == ["work/.env", "work/conf/deploy"]


@pytest.fixture
def old(folder, monkeypatch):
    """The record of an earlier release, which kept such files as any other."""
    record = new_record(folder, {"train.py": "code", ".env": ENV, "deploy": KEY}, ["**"])
    monkeypatch.setattr(submit.sweeps, "members", lambda _: [record])
    return record


def test_an_old_job_stays_whole_and_its_archive_and_rerun_are_clean(old, folder):
    source, saved = outputs.snapshot_listing(old, []), outputs.snapshot_listing(old, [])
    assert [entry["path"] for entry in source["entries"]] == ["train.py", ".env", "deploy"]
    pack._leave_out_credentials(old, saved, source)
    assert [entry["path"] for entry in source["entries"] + saved["entries"]] == ["train.py"] * 2

    request = {"rerun_of": old.id, "credential_files": job_secrets.encode({".env": SecretFile(b"new")})}
    files = submit._manifest(request, None, upload_cache.Cache("ada"), folder / "manifest")
    assert {path: file.content for path, file in files.items()} == {".env": b"new", "deploy": KEY.encode()}
    assert [entry.path for entry in manifest.read(folder / "manifest")] == ["train.py"]


def test_an_earlier_client_cannot_rerun_a_job_without_its_credentials(old, folder):
    write_json(old.job_file, old.job() | {"credential_files": [".netrc"]})
    with pytest.raises(TpiError, match=r"not kept: \.netrc"):
        submit._manifest({"rerun_of": old.id}, None, upload_cache.Cache("ada"), folder / "manifest")


def test_a_path_that_leaves_the_folder_is_refused():
    with pytest.raises(TpiError, match="invalid entry"):
        job_secrets.decode(job_secrets.encode({"../.env": SecretFile(b"x")}))
