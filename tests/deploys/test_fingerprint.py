"""Which edits to the deploys have nodes configured again."""

import shutil
from pathlib import Path

import pytest

import tpi
from tests.support.client import write_files
from tpi.deploys import fingerprint, revision

PACKAGE = Path(tpi.__file__).parent
UNEDITED = fingerprint.digest_deploys(PACKAGE)


@pytest.fixture
def package(tmp_path):
    for folder in ("deploys", "spec"):
        shutil.copytree(PACKAGE / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def edit(package, pattern, old, new):
    paths = [path for path in package.glob(pattern) if old in path.read_text()]
    assert paths
    for path in paths:
        path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("deploys/slurm.py", "# NFS may show", "# It may show"),
        ("deploys/slurm.py", "Running jobs live through", "Jobs survive"),
        ("deploys/slurm.py", 'name="Install Slurm"', 'name="Get Slurm"'),
        ("deploys/slurm.py", '@deploy("Slurm")', '@deploy("Scheduler")'),
        ("deploys/slurm.py", "_drop_in", "_override"),
        ("deploys/slurm.py", "new_conf", "next_conf"),
        ("deploys/slurm.py", "daemon: str", "daemon: object"),
        ("deploys/**/*.py", "TPI_NODE = ", "UNUSED = 1\nTPI_NODE = "),
        ("deploys/**/*.py", "IF_IT_ANSWERS", "WITH_TIMEOUT"),
        ("deploys/**/*.py", "store_keys", "save_keys"),
        ("deploys/connector.py", "CONNECT_WITHIN = 60", "CONNECT_WITHIN = 90"),
        ("deploys/execution.py", "PARALLEL = 32", "PARALLEL = 8"),
        ("deploys/files/connector/file-states.sh", "sha1sum --", "sha1sum -t --"),
        ("deploys/files/slurm/skip-ids.sh", "## A controller", "## One"),
        ("deploys/files/slurm/slurmd.conf.j2", "{# A worker", "{# It"),
    ],
)
def test_an_edit_with_no_effect_on_nodes_does_not_count(package, pattern, old, new):
    edit(package, pattern, old, new)
    assert fingerprint.digest_deploys(package) == UNEDITED


def test_nor_does_renaming_a_module_or_a_file(package):
    (package / "deploys/slurm_limits.py").rename(package / "deploys/quotas.py")
    edit(package, "deploys/*.py", "slurm_limits", "quotas")
    (package / "deploys/files/slurm/power.sh").rename(package / "deploys/files/switch.sh")
    edit(package, "deploys/*.py", "slurm/power.sh", "switch.sh")
    assert fingerprint.digest_deploys(package) == UNEDITED


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("deploys/slurm.py", 'mode="440"', 'mode="400"'),
        ("deploys/slurm.py", "if not settings.node.worker", "if not settings.node.gpus"),
        ("deploys/slurm.py", "dest=skip_ids", "dest=after_a_crash"),
        ("deploys/slurm.py", "_SHARED_KEY, _KEY =", "_KEY, _SHARED_KEY ="),
        ("deploys/drivers.py", "13(model: str, version: str | None)", "13(version: str | None, model: str)"),
        ("deploys/plans.py", "            privacy.configure,\n", ""),
        ("deploys/packages.py", '"tmux",', '"screen",'),
        ("deploys/packages.py", "IN_IMAGE =", "BASE.append('vim')\nIN_IMAGE ="),
        ("deploys/drivers.py", '"B300"', '"B400"'),
        ("deploys/operations/stamped.py", "is-active", "is-failed"),
        ("deploys/facts/checks.py", "sha256sum", "sha1sum"),
        ("deploys/providers/aws_metadata.py", "PORT = 169", "PORT = 170"),
        ("deploys/providers/kubernetes_units.py", "870", "900"),
        ("deploys/files/slurm/skip-ids.sh", "1000", "2000"),
        ("deploys/files/users/admit.sh", "# Prints", "# Gives"),  # This comment is put on nodes.
        ("deploys/files/slurm/slurmd.conf.j2", "RestartSec=2", "RestartSec=3"),
        ("deploys/files/gpu/find-amd.sh", "amdgpu", "radeon"),
        ("deploys/files/connector/root-shell.sh", "umask 022", "umask 077"),
        ("deploys/files/connector/upload.sh", "chmod 644", "chmod 600"),
        ("deploys/files/replace-file.sh", "mkdir -p", "mkdir -pm 700"),
        ("deploys/settings.py", "self.node.name ==", "self.node.name !="),
        ("deploys/settings.py", "repair: bool = False", "repair: bool = True"),
        ("spec/names.py", '"tpi-admin"', '"tpi-root"'),
    ],
)
def test_an_edit_to_what_is_put_or_run_counts(package, pattern, old, new):
    edit(package, pattern, old, new)
    assert fingerprint.digest_deploys(package) != UNEDITED


def test_so_does_a_file_that_no_module_names(package):
    (package / "deploys/files/new.sh").write_text("true\n")
    assert fingerprint.digest_deploys(package) != UNEDITED


@pytest.mark.parametrize("provider", ["acme.py", "acme/__init__.py"])
@pytest.mark.parametrize("source", ["HOOKS = Hooks(bucket_stops_within=111)", "from tpi.deploys.acme import HOOKS"])
def test_hooks_count_in_a_package_and_when_imported(package, provider, source):
    write_files(
        package / "deploys", {f"providers/{provider}": source, "acme.py": "HOOKS = Hooks(bucket_stops_within=111)"}
    )
    before = fingerprint.digest_deploys(package)
    edit(package, "deploys/**/*.py", "within=111", "within=222")
    assert fingerprint.digest_deploys(package) != before


def test_the_descriptors_properties_and_the_traits_count_as_the_runtime():
    assert {"tpi/formats/descriptor.py", "tpi/formats/providers.py"} <= revision.runtime().keys()


def test_an_unreadable_cache_is_a_miss(package, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(package / "cache"))
    revision.deploys_version(package)
    (cached,) = (package / "cache").rglob("revisions/*")
    cached.write_bytes(b"\xff")
    assert revision.deploys_version(package) == UNEDITED
    cached.unlink()
    cached.mkdir()  # Even root cannot read this.
    assert revision.deploys_version(package) == UNEDITED


def test_the_cache_does_not_hide_an_edit(package, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(package / "cache"))
    assert revision.deploys_version(package) == revision.deploys_version(package) == UNEDITED
    edit(package, "deploys/files/slurm/skip-ids.sh", "1000", "2000")
    assert revision.deploys_version(package) != UNEDITED
