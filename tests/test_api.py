"""The Python API, with no cluster. tests/e2e/test_notebook.py runs its manual in a Jupyter kernel."""

import ast
import contextlib
import io
import subprocess
import sys
from datetime import timedelta
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.client import REPOSITORY, job_file
from tests.support.manual import PAGES, blocks
from tpi import api
from tpi.api import arguments, clusters, lines
from tpi.errors import Unreachable
from tpi.formats import job_status
from tpi.jobs import client, history, listen, push
from tpi.spec.job import JobSpec

ID = "j-000000000000"
HEAVY = ("pulumi", "pyinfra", "boto", "tpi.lifecycle", "tpi.components", "tpi.deploys")


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_job_commands_load_no_provisioning_code():
    loaded = loaded_by("import tpi.api.clusters, tpi.jobs.listen, tpi.jobs.pull, tpi.jobs.history, tpi.jobs.push")
    assert [name for name in loaded if name.startswith(HEAVY)] == []


def test_importing_the_api_loads_nothing_that_a_call_may_not_need():
    unwanted = (*HEAVY, "pydantic", "typer", "rich", "tpi.cli", "tpi.remote", "tpi.spec", "tpi.node")
    assert [name for name in loaded_by("import tpi.api") if name.startswith(unwanted)] == []


def test_the_cli_and_the_dashboard_do_through_the_api_all_that_it_offers():
    behind_it = {
        "client": {"info", "list_jobs", "cancel"},
        "history": {"rerun", "versions_of"},
        "listen": {"Listener"},
        "monitoring": {"metrics"},
        "pull": {"pull"},
        "push": {"push", "push_temporary"},
        "why": {"why"},
    }
    names = {f"tpi.jobs.{module}.{name}" for module, functions in behind_it.items() for name in functions}
    package, found = REPOSITORY / "tpi", []
    for file in (*package.glob("cli/*.py"), *package.glob("dashboard/**/*.py"), package / "demo.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        imported = [(each.asname or each.name, f"{node.module}.{each.name}") for node in imports for each in node.names]
        used = {whole for _, whole in imported}
        for node in (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)):
            used |= {f"{whole}.{node.attr}" for name, whole in imported if name == node.value.id}
        found += [f"{file.name}: {name}" for name in used & names]
    assert found == []


def test_the_manuals_examples_are_well_typed_and_a_mistake_is_not(tmp_path):
    examples = "\n".join(blocks("docs/python.md", "python"))
    mistakes = ['api.push(gpus="two")', "api.push(gups=2)", 'job.info()["statsu"]']
    (tmp_path / "examples.py").write_text(examples + "".join(f"{each}  # type: ignore\n" for each in mistakes))
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "examples.py"]  # Which refuses an unused ignore.
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert (REPOSITORY / "tpi/py.typed").exists()


def test_each_setting_is_a_job_key_and_is_in_the_manual():
    assert api.Settings.__annotations__.keys() <= JobSpec.model_fields.keys()
    assert [key for key in api.Settings.__annotations__ if f"`{key}`" not in PAGES["docs/python.md"]] == []


def test_settings_are_taken_as_python_has_them():
    settings = {
        "env": {"LR": 3e-4, "DATA": Path("/mnt/data"), "AMP": True},
        "sweep": {"SEED": range(2), "DROP": (Fraction(1, 4), 0.5)},
        "secrets": "HF_TOKEN",
        "after": api.Job(ID),
        "time_limit": timedelta(minutes=90),
        "gpus": None,
    }
    in_the_file = JobSpec(commands=["true"], gpus=2, env={"KEPT": "1"}, sweep={"LR": ["1"], "SIZE": ["s"]})
    spec = in_the_file.overridden(arguments.overrides({"preemptible": False}, settings))
    assert spec.env == {"KEPT": "1", "LR": "0.0003", "DATA": "/mnt/data", "AMP": "true"}
    assert spec.sweep == {"SIZE": ["s"], "SEED": ["0", "1"], "DROP": ["0.25", "0.5"]}
    assert (spec.secrets, spec.after, spec.time_limit) == (["HF_TOKEN"], [ID], 5400)
    assert (spec.gpus, spec.preemptible) == (2, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda file: api.push(file, gups=1), "gups.*gpus"),
        (lambda file: api.push(file, env="A=1"), "env: expected a dict"),
        (lambda file: api.push(file, secrets={"TOKEN": "hunter2"}), r"^secrets: list only their names[^2]*$"),
        (lambda _: api.Job("nonsense"), "nonsense"),
        (lambda _: api.Job(ID).logs(tail=-1), "tail=-1"),
        (lambda _: api.Job(ID).metrics(attempt=0), "attempt=0"),
        (lambda _: api.Job(ID).cancel(grace=-1), "grace=-1"),
        (lambda _: api.Job("s-000000000000").logs(), "is a sweep"),
    ],
)
def test_a_wrong_argument_is_named_before_any_cluster_is_asked(tmp_path, call, message):
    with pytest.raises(api.BadInput, match=message):
        call(str(job_file(tmp_path, ["true"])))


@pytest.mark.parametrize(
    ("consent", "is_made"),
    [(None, False), ("no", False), (lambda _: None, False), (lambda _: "n", False), (True, True), (bool, True)],
)
def test_a_cluster_is_made_only_with_consent(tmp_path, monkeypatch, consent, is_made):
    class Made(Exception):
        pass

    def cluster_for(job, spec, confirm, reporter):
        confirm("It costs $98 an hour. Create it?")
        raise Made

    monkeypatch.setattr(clusters, "_lifecycle", lambda: SimpleNamespace(cluster_for=cluster_for))
    options = {} if consent is None else {"consent": consent}
    with pytest.raises(Made) if is_made else pytest.raises(api.ConsentNeeded, match=r"\$98 an hour"):
        api.push(job_file(tmp_path, ["true"]), instance_type="8xH100", **options)


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_lines_are_the_same_however_the_log_is_cut(size):
    log = "é☃\r\n\n10%\r20%\rdone\n".encode() + b"\xff no end"
    pieces = (log[start : start + size] for start in range(0, len(log), size))
    assert list(lines.lines_of(pieces)) == ["é☃", "", "10%", "20%", "done", "\ufffd no end"]


@pytest.fixture
def cluster(monkeypatch):
    """Each connection plays the next of `scripts`: bytes of the log, a last status, or an error."""
    played = SimpleNamespace(scripts=[], offsets=[], open=0, sent=0)

    @contextlib.contextmanager
    def begin(route, verb, request, on_tick):
        def read(_):
            while (step := next(script, None)) is None:
                on_tick()
            if isinstance(step, bytes):
                played.sent += len(step)
                return {"offsets": {"1/0": played.sent}}, step
            if isinstance(step, str):
                return {"job": job_status.without_record(ID, "ada", step) | {"cluster": "dev"}, "last": True}, b""
            raise step

        script = iter(played.scripts.pop(0))
        played.offsets.append(request["offsets"])
        played.open += 1
        try:
            yield SimpleNamespace(read=read)
        finally:
            played.open -= 1

    route = SimpleNamespace(cluster=SimpleNamespace(uuid="u", archive=None))
    monkeypatch.setattr(listen, "on_cluster_of", lambda _, action: action(route))
    monkeypatch.setattr(listen.known, "by_uuid", lambda _: route.cluster)
    monkeypatch.setattr(listen.session, "begin", begin)
    return played


def test_a_log_goes_on_across_dropped_connections(cluster):
    cluster.scripts = [[b"one\nt", Unreachable()], [Unreachable()], [b"wo\n", "Completed"]]
    job = api.Job(ID)
    assert (repr(job), list(job.logs())) == (f"<Job {ID}>", ["one", "two"])
    assert cluster.offsets == [None, {"1/0": 5}, {"1/0": 5}]
    assert repr(job) == f"<Job {ID} on 'dev', last seen Completed>"


def test_leaving_a_loop_over_the_log_ends_its_connection(cluster):
    cluster.scripts = [[b"one\n"]]
    for _ in api.Job(ID).logs():
        assert cluster.open == 1
        break
    assert cluster.open == 0


def test_wait_prints_on_a_stream_that_is_only_text_and_raises_unless_the_job_completed(cluster):
    cluster.scripts = [[b"\xc3", b"\xa9\n", "Error"], ["Error"]]
    with contextlib.redirect_stdout(io.StringIO()) as shown, pytest.raises(api.JobFailed, match="as Error") as failure:
        api.Job(ID).wait(log=True)
    assert (shown.getvalue(), failure.value.info["status"]) == ("é\n", "Error")
    assert api.Job(ID).wait(check=False).last_info["status"] == "Error"


@pytest.mark.parametrize("script", [[], iter(lambda: b"chatter\n", None)], ids=["silent", "talkative"])
def test_wait_ends_at_its_timeout(cluster, script):
    cluster.scripts = [script]
    with pytest.raises(TimeoutError, match=r"within 0\.01 s"):
        api.Job(ID).wait(0.01, log=True)
    assert cluster.open == 0


def test_a_listing_asks_once_and_keeps_jobs_that_are_not_tpis(monkeypatch):
    swept = job_status.without_record(ID, "ada", "Running") | {"cluster": "dev", "tags": ["rates"], "title": "a\nb"}
    swept["sweep"] = {"id": "s-000000000000", "values": {"LR": "0.1"}}
    monkeypatch.setattr(client, "_all_jobs", lambda *_: [swept, job_status.without_record("17", "bob", "Pending")])
    assert [job.id for job in api.list_jobs(everyone=True)] == [ID, "17"]
    (job,) = api.list_jobs(status="running", tags="rates", sweep=api.Job("s-000000000000"))
    assert (job, job.values) == (api.Job(ID), {"LR": "0.1"})
    assert repr(job) == f"<Job {ID} 'a\\nb' LR='0.1' on 'dev', last seen Running>"


def test_the_options_of_a_push_and_a_rerun_reach_the_job_client(monkeypatch):
    def note(*_, **options):
        given.append(options)
        return {"id": ID}

    given = []
    monkeypatch.setattr(push, "push", note)
    monkeypatch.setattr(history, "rerun", note)
    api.push(inputs={"model": api.Job(ID), "data": f"{ID}/out"}, fresh=True).rerun(resume=True)
    spec = JobSpec(commands=["true"], inputs={"kept": ID}).overridden(given[0]["overrides"])
    assert (spec.inputs, given[0]["fresh"]) == ({"kept": ID, "model": ID, "data": f"{ID}/out"}, True)
    assert (given[1]["resume"], given[1]["fresh"]) == (True, False)
