"""With the real pip, uv and micromamba, and an index on loopback."""

import hashlib
import io
import json
import socket
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.client import write_files
from tests.support.records import job_record
from tpi.errors import BadInput
from tpi.files import parents
from tpi.formats import layout, manifest
from tpi.node.environments import preflight, programs
from tpi.node.environments.preflight import bench, leading_installs, trials
from tpi.node.jobs.upload_cache import Cache

INSTALL = "pip install -r requirements.txt"
BACKEND = '[build-system]\nrequires = ["backend"]\nbuild-backend = "backend"\n'


def release(name, version, *requires):
    content, info = io.BytesIO(), f"{name}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *fields, ""]))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return {f"{name}/{name}-{version}-py3-none-any.whl": content.getvalue()}


def pyproject(*dependencies, version='version = "1"', rest=""):
    fields = f'name = "ours"\n{version}\nrequires-python = ">=3.11"\ndependencies = {list(dependencies)}'
    return {"pyproject.toml": f"[project]\n{fields}\n{rest}"}


@pytest.fixture
def index(tmp_path, monkeypatch):
    home = tools.new_node(tmp_path, monkeypatch)
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    monkeypatch.setattr(preflight, "memory", lambda: home / "checked.json")
    monkeypatch.setattr(bench, "SECONDS", 120)
    with tools.mirror(tmp_path / "index") as index:
        package = {"name": "zlib", "version": "1", "build": "0", "build_number": 0, "depends": []}
        gpu = package | {"name": "cuda", "depends": ["__cuda >=99"]}
        others = [package | {"name": name} for name in ("pip", "python")]
        listed = {f"{each['name']}-1-0.tar.bz2": each for each in (package, gpu, *others)}
        channel = json.dumps({"packages": listed})
        files = {f"conda-forge/{subdir}/repodata.json": channel for subdir in ("noarch", "linux-64", "linux-aarch64")}
        files |= release("dep", "1.0") | release("dep", "2.0") | release("top", "1.0", "dep<2")
        files |= release("beta", "1.0b1") | release("early", "1.0", "beta>=1.0b1") | {"source/source-1.0.tar.gz": "x"}
        write_files(index.folder, files)
        settings = {".pip/pip.conf": f"[global]\nindex-url = {index.url}", ".condarc": f"channel_alias: {index.url}"}
        write_files(home, settings | {".config/uv/uv.toml": f'index-url = "{index.url}"'})
        yield index


@pytest.fixture
def push(index, tmp_path):
    def refusal(commands, files, secrets=None, credentials=(), rerun_of=None, **settings):
        """Empty if the job is let through. A file that is a Path is a link."""
        cache, folders = Cache("ada"), {folder for path in files for folder in parents(path)}
        entries = [manifest.Entry(folder, manifest.FOLDER) for folder in sorted(folders)]
        for path, content in files.items():
            if isinstance(content, Path):
                entries.append(manifest.Entry(path, manifest.LINK, target=str(content)))
                continue
            data = content if isinstance(content, bytes) else content.encode()
            digest = hashlib.sha256(data).hexdigest()
            write_files(cache.folder, {f"{digest[:2]}/{digest}": data})
            entries.append(manifest.Entry(path, manifest.FILE, len(data), digest, 1))
        (tmp_path / "manifest").write_text("".join(entry.to_line() for entry in entries))
        spec = job_record(commands=[commands] if isinstance(commands, str) else commands, **settings)["spec"]
        try:
            request = {"spec": spec, "secrets": secrets or {}, "rerun_of": rerun_of}
            preflight.check(request, tmp_path / "manifest", cache, credentials)
        except BadInput as error:
            return str(error)
        return ""

    return refusal


@pytest.mark.parametrize(
    ("commands", "found"),
    [
        (["pip install 'a>=1' b[c]  # Ours.", "python -m pip install d"], [". a>=1 b[c]", ". d"]),
        (["nvidia-smi", "cd x && pip3 install a && python -c 'a; b' 2>&1 | tee log"], ["x a"]),
        (["set -eu\n# First:\npip install \\\n a\nuv sync\nuv run b"], [". a", ". "]),
        (["uv run --locked a.py --lr $LR"], [". --locked a.py --lr"]),
        (["mamba env update -f a.yml"], [". -f a.yml"]),
        (["pip install a || true"], []),
        (["pip install a; ls"], []),
        (["pip install a &"], []),
        (["pip install a && ls\nls"], []),
        (["pip install a>=1"], []),
        (["pip install a $MORE"], []),
        (['pip install "a$B"'], []),
        (["pip install *.whl"], []),
        (["! pip install a"], []),
        (["A=b pip install a"], []),
        (["echo a > requirements.txt", INSTALL], []),
        (["python make.py", INSTALL], []),
        (["set +e\npip install a\nls"], []),
        (["cd /mnt", INSTALL], []),
        (["echo 'a\npip install b'"], []),
    ],
)
def test_only_installs_that_nothing_can_affect_or_excuse_are_read(commands, found):
    assert [f"{each.folder} {' '.join(each.arguments)}" for each in leading_installs.read(commands)] == found


@pytest.mark.parametrize(
    ("commands", "files", "message"),
    [
        (INSTALL, {"requirement.txt": ""}, "requirements.txt is not among the pushed files. Did you mean 'requirem"),
        ("cd a && pip install -rb/c.txt", {"a/b/c.txt": "\n-r d.txt"}, "a/b/c.txt, line 2: a/b/d.txt is not among"),
        (["pip install -U pip", "uv pip install -c pins.txt dep"], {}, "pins.txt is not among"),
        (INSTALL, {"requirements.txt": "top\ndep=1.0\n"}, "dep=1.0 (requirements.txt, line 2):\n  Couldn't parse"),
        (
            INSTALL,
            {"requirements.txt": "# Ours.\r\nearly\r\nTop  # Why.\r\ndep==2.0 \\\r\n --hash=a:b\r\n".encode("utf-16")},
            "pip cannot install Top (requirements.txt, line 3), dep==2.0 (requirements.txt, line 4):\n",
        ),
        ("pip install -e .", pyproject("dpe"), "dpe (pyproject.toml)"),
        ("pip install .", {"pyproject.toml": "[project"}, "pyproject.toml is not valid TOML: "),
        ("pip install .", {"pyproject.toml": "\ufeff[project]"}, "byte order mark"),
        ("uv sync", {}, "pyproject.toml is not among"),
        ("uv sync --frozen", pyproject(), "uv.lock is not among"),
        ("uv sync", {"pyproject.toml": "[project"}, "TOML parse error at line 1"),
        ("uv sync --frozen", pyproject() | {"uv.lock": "<<<<<<< HEAD\n"}, "Failed to parse `uv.lock`"),
        ("uv sync", pyproject("dep=1"), "Correct that in pyproject.toml"),
        ("uv run a.py $B", pyproject("top", "dep>=2") | {"a.py": ""}, "depends on dep>=2"),
        ("uv sync", pyproject("dpe", version='dynamic = ["version"]'), "dpe was not found"),
        ("conda env create", {}, "environment.yml is not among"),
        ("conda env create -f a.yml", {"a.yml": "dependencies:\n- pip:\n  - a\n- [zlib\n"}, "a.yml: error at line 5"),
        ("mamba env update", {"environment.yaml": "\ufeffdependencies:\r\n- zlib=2\r\n"}, "zlib =2 * does not exist"),
    ],
)
def test_what_is_certain_to_fail_is_refused(push, commands, files, message):
    assert message in push(commands, files)


@pytest.mark.parametrize(
    ("commands", "files", "settings"),
    [
        (INSTALL, {"requirements.txt": "\ufefftop\nearly\ndpe; python_version < '3'"}, {}),
        ("pip install source", {}, {}),  # It has no wheel.
        (INSTALL, {"requirements.txt": "source -C a=b"}, {}),  # Only pip can read that.
        ("pip install --no-deps top dep==2.0", {}, {}),
        ("pip install -f wheels dpe", {}, {}),
        ("pip install dpe", {}, {"env": {"PIP_FIND_LINKS": "wheels"}}),
        ("pip install dpe", {}, {"env": {"PYTHONPATH": "/mnt/site"}}),
        ("pip install dpe", {}, {"sweep": {"PIP_INDEX_URL": ["a", "b"]}}),
        ("pip install dpe", {}, {"image": "python:3.12"}),
        ("pip install dpe", {}, {"rerun_of": "j-earlier"}),
        ("pip install ./dpe dpe", {"dpe/setup.py": ""}, {}),
        (["pip install ./made", INSTALL], {"made/setup.py": ""}, {}),
        (INSTALL, {}, {"credentials": ["requirements.txt"]}),
        ("pip install -r a/b.txt", {}, {"inputs": {"a": "j-earlier"}}),
        ("pip install -r a/b.txt", {"a": Path("/mnt")}, {}),
        (INSTALL, {"requirements.txt": "-r requirements.txt"}, {}),
        ("uv sync", pyproject("top", "source"), {}),
        ("uv sync", pyproject("dpe", rest="[tool.uv.sources]\ndpe = { workspace = true }"), {}),
        ("uv sync", pyproject("dpe", rest='[tool.uv]\nno-binary-package = ["source"]'), {}),
        ("uv run a.py", pyproject("dpe") | {"a.py": "# /// script\n# ///"}, {}),
        ("uv run --no-sync python", pyproject("dpe"), {}),
        ("uv run python", {}, {}),
        ("cd a && uv sync --locked", pyproject() | {"a/pyproject.toml": ""}, {}),
        ("conda env create", {"environment.yml": "dependencies:\n- zlib\n- cuda\n"}, {}),
        ("conda env create", {"environment.yml": "dependencies:\n  - zlib\n  - pip:\n#    - a\n    - b\n"}, {}),
        ("conda env create", {"environment.yml": "channels: [conda-forge, down]\ndependencies: [other]\n"}, {}),
    ],
)
def test_what_may_work_is_let_through(push, commands, files, settings):
    assert push(commands, files, **settings) == ""


@pytest.mark.parametrize("version", ['version = "1"', 'dynamic = ["version"]'])
def test_a_stale_lock_is_refused_only_under_locked(push, tmp_path, version):
    folder = write_files(tmp_path / "project", pyproject("top"))
    subprocess.run([programs.uv(), "lock", "-p", sys.executable], cwd=folder, env=programs.node_variables(), check=True)
    lock = (folder / "uv.lock").read_text()
    lock = {"uv.lock": lock.replace('version = "1"\n', "") if "dynamic" in version else lock}
    assert push("uv sync --locked", pyproject("top", version=version) | lock) == ""
    stale = pyproject("top", "dep", version=version) | lock
    assert push("uv sync", stale) == ""
    assert push("uv sync --locked", stale).endswith("added: dep\nRun `uv lock`, and push again.")


def test_a_lock_from_another_index_than_the_nodes_is_refused_with_a_remedy_that_works(push, index, tmp_path):
    write_files(index.folder / "other", release("dep", "1.0"))
    folder, other = write_files(tmp_path / "project", pyproject("dep")), f"{index.url}/other"
    command = [programs.uv(), "lock", "-p", sys.executable, "--default-index", other]
    subprocess.run(command, cwd=folder, env=programs.node_variables(), check=True)
    lock = {"uv.lock": (folder / "uv.lock").read_text()}
    assert "`[[tool.uv.index]]` in pyproject.toml" in push("uv sync --locked", pyproject("dep") | lock)
    named = pyproject("dep", rest=f'[[tool.uv.index]]\nurl = "{other}"\ndefault = true')
    assert push("uv sync --locked", named | lock) == ""


def test_a_lock_is_not_stale_for_a_package_whose_newest_release_has_no_wheel(push, index, tmp_path):
    source, metadata = io.BytesIO(), b"Metadata-Version: 2.4\nName: dep\nVersion: 3.0\n"
    with tarfile.open(fileobj=source, mode="w:gz") as archive:
        (entry := tarfile.TarInfo("dep-3.0/PKG-INFO")).size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    write_files(index.folder, {"dep/dep-3.0.tar.gz": source.getvalue()})
    folder = write_files(tmp_path / "project", pyproject("dep"))
    subprocess.run([programs.uv(), "lock", "-p", sys.executable], cwd=folder, env=programs.node_variables(), check=True)
    assert 'version = "3.0"' in (lock := (folder / "uv.lock").read_text())
    assert push("uv sync --locked", pyproject("dep") | {"uv.lock": lock}) == ""


@pytest.mark.parametrize("version", ['dynamic = ["version"]', 'version = "1"\noptional-dependencies.a = ["b=1"]'])
def test_no_backend_is_run(push, index, tmp_path, version):
    backend = release("backend", "1.0")
    wheel = io.BytesIO(*backend.values())
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("backend.py", f"open('{tmp_path}/ran', 'w')")
        archive.writestr("backend-1.0.dist-info/RECORD", "")
    write_files(index.folder, dict.fromkeys(backend, wheel.getvalue()))
    project = pyproject("top", version=version, rest=BACKEND)
    assert push("uv sync", project) == push("pip install -e .", project) == ""
    assert not (tmp_path / "ran").exists()


def test_the_jobs_index_and_secrets_are_used_and_not_shown(push, index):
    write_files(index.folder / "tok3n", release("private", "1.0"))
    url, secrets = f"{index.url.replace('//', '//ada:hunter2@')}/${{TOKEN}}", {"TOKEN": "tok3n"}
    assert push(INSTALL, {"requirements.txt": f"--extra-index-url {url}\nprivate\ntop"}, secrets) == ""
    refusal = push(f"pip install -i {url.replace('${TOKEN}', 'tok3n')} private==2", {}, secrets)
    assert "private==2" in refusal
    assert "tok3n" not in refusal
    assert "hunter2" not in refusal
    assert "top" in push("pip install top", {}, {"PIP_INDEX_URL": f"{index.url}/tok3n"})


@pytest.mark.parametrize("status", [401, 403, 503])
def test_an_index_that_fails_lets_the_job_through(push, index, status):
    index.statuses["/dpe/"] = status
    assert push("pip install dpe", {}) == push("uv sync", pyproject("dpe")) == ""
    assert "/dpe/" in index.requests


def test_an_index_that_never_answers_lets_the_job_through(push, monkeypatch):
    monkeypatch.setattr(bench, "PATIENCE", 3600)
    monkeypatch.setattr(bench, "SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert push(f"pip install -i http://127.0.0.1:{silent.getsockname()[1]} dpe", {}) == ""


def test_a_python_that_nobody_has_is_refused(push, index):
    assert push("true", {}, python="3.12") == ""
    assert index.requests == []
    assert 'python = "3.40": the nodes have' in push("true", {}, python="3.40")


def test_a_pass_is_remembered_until_a_file_that_it_read_changes(push, monkeypatch):
    files = {"requirements.txt": "-r more.txt", "more.txt": "top"}
    assert push([INSTALL, "python a.py"], files) == ""
    with monkeypatch.context() as patch:
        patch.setattr(trials, "run", None)
        assert push([INSTALL, "python b.py"], files | {"b.py": ""}, env={"LR": "1"}) == ""
    for _ in range(2):
        assert "top>1" in push(INSTALL, files | {"more.txt": "top>1"})


def test_a_push_does_not_load_the_trials():
    code = "import sys, tpi.node.rpc.submit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tpi.node.environments.preflight" in loaded
    assert {"tomllib", "venv", "tpi.node.environments.programs"}.isdisjoint(loaded)
