"""Images, volumes, scratch and secrets, with the real skopeo, umoci, bubblewrap and a registry."""

import hashlib
import io
import tarfile

import pytest

from tests.support.client import gate, in_a_workspace, job_file, until, write_files
from tpi.providers import node_image
from tpi.tools.containers import Engine

REGISTRY = """
version: 0.1
storage: {filesystem: {rootdirectory: /tmp/registry}}
http: {addr: ":5000"}
"""
# Docker Hub's names lead to the test's own registry, and to nowhere else.
REGISTRIES = """
[[registry]]
prefix = "docker.io"
location = "box-jumphost:5000"
insecure = true
"""
# Stands for NVIDIA's driver.
DRIVER = """
echo 'int cuInit;' | sudo gcc -shared -xc - -Wl,-soname,libcuda.so.1 -o /usr/local/lib/libcuda.so.1 && sudo ldconfig
printf '#!/bin/sh\\necho smi of $(hostname)' | sudo install /dev/stdin /usr/bin/nvidia-smi
"""


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    client = in_a_workspace(tmp_path_factory.mktemp("box"))
    client.edit_stack("box", instance_type="1xH100", nodes=2, storage=["data"], images={"ours": "team/tiny:1"})
    try:
        client("storage", "create", "--no-input", "1", "--name", "data")
        client("cluster", "create", "--no-input", "--name", "box")
        client.ssh("box", "sudo apt-get -qq update && cd /tmp && apt-get -qq download docker-registry busybox-static")
        client.ssh("box", "cd /tmp; for deb in *.deb; do dpkg -x $deb unpacked; done")
        yield client
    finally:
        client.clean_up()


@pytest.fixture(scope="module")
def tiny(box, tmp_path_factory):
    """An OCI archive with BusyBox, and no bash or Python."""
    folder, engine = tmp_path_factory.mktemp("tiny"), Engine.default()
    busybox = box("ssh", "box", "--", "cat $(find /tmp/unpacked -type f -path '*bin/busybox')").stdout
    with tarfile.open(folder / "root.tar", "w") as archive:
        for name, content in {"bin/busybox": busybox, "etc/marker": b"tiny\n"}.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
        for name in ("sh", "cat", "id", "ls", "rm", "hostname", "sleep", "touch"):
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    name = f"localhost/tpi-test-tiny:{folder.parent.name}"
    engine.call("import", "--change", "ENV FROM_IMAGE=yes", "--change", "USER root", str(folder / "root.tar"), name)
    try:
        engine.call("save", *["--format=oci-archive"] * engine.is_podman, f"--output={folder}/tiny.tar", name)
    finally:
        engine.call("rmi", name)
    return folder / "tiny.tar"


def test_an_archive_runs_as_the_user_with_gpus_and_mounts_on_every_node(box, tiny):
    for node in ("box-0", "box-1"):
        box.ssh(node, DRIVER)
    show = "echo $(cat /etc/marker) $FROM_IMAGE $(id -un) [$CUDA_VISIBLE_DEVICES] $(nvidia-smi) $(ls $LD_LIBRARY_PATH)"
    commands = ["test ! -e /usr/bin/python3", "touch /workspace/$(hostname) out", show]
    keys = {"image": "tiny.tar", "nodes": 2, "volumes": {"data": "/workspace"}, "outputs": "out"}
    job = box.push(tiny.parent, commands, ignore="root.tar", **keys)
    assert sorted(box("job", "listen", job).out.splitlines()) == [
        f"[{n}] tiny yes tpi [0] smi of box-{n} libcuda.so.1" for n in "01"
    ]
    assert box.ssh("box", "ls /mnt/shared-data").split() == ["box-0", "box-1"]
    assert box.info(job)["image_digest"].startswith("sha256:")
    assert box.info(job)["outputs"]["files"] == 1

    changes = [
        "! echo spoiled 2>/dev/null > /etc/marker",
        "rm /bin/id; busybox chmod +w /etc/marker; echo own > /etc/marker; echo changed",
        "sleep 600",
    ]
    job = box.push(tiny.parent, changes, image="tiny.tar")
    box.await_log(job, "changed")
    assert box("job", "exec", job, "--", "cat /etc/marker; ls tiny.tar").out == "own\ntiny.tar\n"
    assert box.json("job", "cancel", job, "--wait")["status"] == "Canceled"
    assert box.output(tiny.parent, ["id >/dev/null; cat /etc/marker"], image="tiny.tar", nodes=2).count("tiny") == 2


@pytest.mark.slow
def test_a_job_in_an_image_has_its_credential_files(box, tiny, project):
    write_files(project, {"tiny.tar": tiny.read_bytes(), ".env": "TOKEN=in-an-image\n"})
    job = box.push(project, ["cat .env"], image="tiny.tar")
    assert box("job", "listen", job).out == "TOKEN=***\n"
    assert box.ssh("box", f"ls -A /var/lib/tpi/jobs/tpi/{job}/work").split() == ["job.toml", "tiny.tar"]


def test_references_and_presets_are_pulled_and_the_last_copy_outlasts_the_registry(box, tiny, project):
    box("ssh", "box", "--", "sh", "-c", 'echo "$0" > /tmp/registry.yml', REGISTRY)
    box(
        "ssh",
        "box",
        "--",
        "sh",
        "-c",
        'cd .config; mkdir containers; echo "$0" > containers/registries.conf',
        REGISTRIES,
    )
    box.ssh("box", "sudo systemd-run --unit=registry /tmp/unpacked/usr/bin/docker-registry serve /tmp/registry.yml")
    names = "team/tiny:1 pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"
    copy = "skopeo copy -q --dest-tls-verify=false oci-archive:tiny.tar docker://box-jumphost:5000/$name"
    box.output(tiny.parent, [f"for name in {names}; do {copy}; done"])

    for name in ("docker.io/team/tiny:1", "ours", "pytorch"):
        assert box.output(project, ["cat /etc/marker"], image=name) == "tiny\n"
    missing = box.finish(box.push(project, ["true"], image="team/tiny:2", retries=2))
    assert (missing["status"], missing["cause"], len(missing["attempts"])) == ("Error", "setup", 1)
    assert "manifest unknown" in missing["reason"]

    box.ssh("box", "sudo systemctl stop registry")
    kept = box.finish(box.push(project, ["cat /etc/marker"], image="ours"))
    assert (kept["status"], "last copy" in kept["warnings"][0]) == ("Completed", True)
    assert box.json("job", "gc", "--all")[0]["freed"] > 0
    assert box.ssh("box", "ls /var/lib/tpi/uploads/tpi/images | grep -v lock; true") == ""


@pytest.mark.slow
def test_a_docker_archive_on_a_volume_runs_with_its_own_bash(box, project, tmp_path):
    engine = Engine.default()
    engine.call("save", f"--output={tmp_path}/debian.tar", node_image.debian(engine, print))
    box("storage", "cp", tmp_path / "debian.tar", "data:debian.tar")
    commands = ["! command -v sbatch", "echo $SHELL; getent hosts box-jumphost >/dev/null; echo ~"]
    assert (
        box.output(project, commands, image="/mnt/shared-data/debian.tar") == "/usr/bin/bash\n/var/lib/tpi/home/tpi\n"
    )

    assert "not among the project's files" in box("job", "push", job_file(project, "true", image="x.tar"), status=2).err
    (project / "x.tar").write_text("not one")
    assert "not a whole tar" in box("job", "push", project / "job.toml", "--listen", status=10).err


def test_volumes_and_scratch_without_an_image(box, project):
    keys = {"volumes": ["data/runs:/workspace", "data:/opt/deep/er:ro"], "scratch": "64MB"}
    commands = [
        "echo kept > /workspace/file; cat /opt/deep/er/runs/file; ! touch /opt/deep/er/no 2>/dev/null",
        "echo $TPI_SCRATCH $(stat -fc %T /scratch) $(id -un); ! head -c 65M /dev/zero 2>/dev/null > /scratch/big",
        "python -c 'import pip' && echo ready",
        gate("looked"),
    ]
    job = box.push(project, commands, **keys)
    box.await_log(job, "ready")
    assert box("job", "exec", job, "--", "stat -c %s /scratch/big").out == f"{64 << 20}\n"
    box.ssh(box.info(job)["node"], "test ! -e /workspace -a ! -e /scratch && touch looked")
    assert box("job", "listen", job).out == "kept\n/scratch tmpfs tpi\nready\n"
    for keys, message in (
        ({"volumes": "date:/w"}, "Did you mean 'data'?"),
        ({"scratch": 4, "memory": 4}, "all of the job's memory"),
    ):
        assert message in box("job", "push", job_file(project, "true", **keys), status=2).err


@pytest.mark.parametrize("keys", [{"framework": "mpi", "nodes": 2}, {"scratch": 1, "retries": 1, "retry_on": "error"}])
def test_a_secret_reaches_the_job_exactly_and_is_nowhere_else(tpi, ada, bob, project, keys):
    mark = "m" + hashlib.sha256(repr(keys).encode()).hexdigest()[:16]
    secret = f"{mark} 'a' \"b\" $HOME `id` \\n %j é\nsecond line\n"
    fails_once = "[ $TPI_ATTEMPT = 2 ]" if "retries" in keys else "true"
    command = f'{fails_once} && printf %s "$TOKEN" | sha256sum && {gate(mark[1:9])}'
    file = job_file(project, [command], secrets=["TOKEN"], **keys)
    assert "TOKEN is not set" in ada("job", "push", file, status=2).err
    job = ada.but(TOKEN=secret)("job", "push", file).out.strip()
    ada.await_log(job, hashlib.sha256(secret.encode()).hexdigest())

    pattern = f"'[m]{mark[1:]}'"  # It does not match itself in a list of processes.
    places = "/var/lib/tpi /var/lib/slurm /var/log /var/tmp /tmp /dev/shm"
    search = f"sudo grep -rlsa --devices=skip {pattern} {places}; true"
    for node in ("main-jumphost", "main-0", "main-1"):
        assert tpi.ssh(node, search) == f"/var/lib/tpi/uploads/ada/secrets/{job}"
        assert mark not in tpi.ssh(node, "sudo ps axww; sudo scontrol -dd show job")
        assert mark not in bob.ssh(node, "ps axeww; cat /proc/*/environ 2>/dev/null; true")
    assert mark not in ada("job", "info", job, "--json").text
    assert not [path for path in ada.home.glob("tpi/**/*") if path.is_file() and mark.encode() in path.read_bytes()]
    ada.ssh("main", f"touch {mark[1:9]}")
    ada("job", "wait", job)
    until(lambda: not tpi.ssh("main", search))
    assert "TOKEN is not set" in ada("job", "rerun", job, status=2).err
