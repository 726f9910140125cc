"""A job's record in a folder, with no cluster, for tests of what `tpi-node` does with its files."""

import contextlib
import hashlib
import io
import json
import os
import tempfile
from pathlib import Path

from tests.support.client import write_files
from tpi.files import remove_tree
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.storage_descriptor import Storage
from tpi.formats.wire import Wire
from tpi.node.jobs import outputs, save_outputs, upload_cache
from tpi.node.jobs.records import Attempt, Record
from tpi.node.jobs.workdirs import WorkingFolder
from tpi.remote import session
from tpi.spec.catalog import InstanceType
from tpi.spec.job import JobSpec

NOBODY = 65_534
PUSHED_AT = 1_700_000_000_123_456_789


@contextlib.contextmanager
def unprivileged():
    """A folder, and a user whom permissions bind, even if the tests run as root."""
    folder, user = Path(tempfile.mkdtemp()).resolve(), os.geteuid()
    try:
        if user == 0:
            os.chown(folder, NOBODY, -1)
            os.seteuid(NOBODY)
        yield folder
    finally:
        os.seteuid(user)
        remove_tree(folder)


def descriptor(name="c", nodes=("c-0",), provider="local", **fields):
    """A cluster with these nodes, or with nodes of these names. One whose name ends in `jumphost` is no worker."""
    nodes = [n if isinstance(n, Node) else Node(n, "", 22, "", worker=not n.endswith("jumphost")) for n in nodes]
    return Descriptor(name, "u", provider, nodes, **fields)


def grouped(**groups):
    """A cluster with these groups, each given as "2 x 8xH100". The first has to be `base`."""
    nodes, table = ["c-jumphost"], {}
    for name, shape in groups.items():
        count, written = shape.split(" x ")
        kind, table[name] = InstanceType.parse(written), {"instance_type": written}
        size = [*kind.usual_size(), kind.gpus, kind.gpu_model]
        nodes += [Node(f"{name}-{number}", "", 22, "", True, *size, group=name) for number in range(int(count))]
    return descriptor(nodes=nodes, instance_type=table.pop("base")["instance_type"], groups=table)


def bucket(uuid, name="a"):
    """For a descriptor's `archive` or `backup`."""
    return Storage(name, uuid, "local", "object", "server").as_mount(read_only=False)


def job_record(**settings):
    """A whole job.json, of a job with these settings."""
    plan = {"nodes": [1, 1], "ranks": None, "priority": 3, "time_limit": None, "image": None}
    spec = JobSpec(commands=["x"])
    return {
        "format": 1,
        "tpi_version": "0",
        "id": "j-000000000000",
        "created": 1,
        "cluster": "c",
        "spec": spec.model_dump() | settings,
        "needs": spec.needs(),
        "resources": {"gpus": 0, "cpus": 1, "memory_mb": 1024},
        "plan": plan | {"volumes": [], "scratch_mb": {}},
        "placeholder_gpus": False,
        "upload": {"files": 0, "size": 0},
        "rerun_of": None,
        "teardown": False,
    }


def answer_locally(monkeypatch, handlers):
    """Have these handlers answer the client's requests, through JSON and with no SSH between."""

    @contextlib.contextmanager
    def begin(_, verb, request, **__):
        handlers[verb.name](json.loads(json.dumps(request)), wire := Wire(sent := io.BytesIO(), sent))
        sent.seek(0)
        yield wire

    monkeypatch.setattr(session, "begin", begin)
    monkeypatch.setattr(session, "prepared", lambda *to: contextlib.nullcontext(lambda request: begin(*to, request)))


def new_record(folder, pushed, wanted=(), workers=1, volumes=()):
    """`layout.UPLOADS` must be a folder of the test's."""
    record, lines = Record(folder / "ada/j-000000000000"), []
    for name, content in pushed.items():
        digest = hashlib.sha256(content.encode()).hexdigest()
        write_files(upload_cache.Cache("ada").folder, {f"{digest[:2]}/{digest}": content})
        lines.append(json.dumps([name, "f", len(content), digest, PUSHED_AT]) + "\n")
    job = job_record(outputs=list(wanted))
    job["plan"]["volumes"] = [{"read_only": False} | volume for volume in volumes]
    write_files(record.folder, {"manifest.jsonl": "".join(lines), "job.json": json.dumps(job)})
    for rank in range(workers):
        WorkingFolder(record, rank).check_out()
    return record


def begin(record, number=1):
    """An attempt, as its coordinator begins it."""
    (attempt := Attempt(record, number)).workers.mkdir(parents=True)
    save_outputs.withdraw(record)
    return attempt


def dig(folder, levels, name="d", every_level=False):
    """Nested folders with a file at the bottom. Gives that file's relative path."""
    here = os.open(folder, os.O_RDONLY)
    for level in range(levels):
        os.mkdir(name, dir_fd=here)
        outer, here = here, os.open(name, os.O_RDONLY, dir_fd=here)
        os.close(outer)
        if every_level or level == levels - 1:
            with open(os.open("f", os.O_WRONLY | os.O_CREAT, 0o644, dir_fd=here), "w") as file:
                file.write("deep")
    os.close(here)
    return f"{name}/" * levels + "f"


def served(record, monkeypatch, paths=(), **options):
    """What a pull would get: the text of each file, checked against its checksum, and `-> TARGET` for each link."""
    monkeypatch.setattr(outputs.sweeps, "members", lambda _: [record])
    listing, stream = outputs.listing(record, list(paths), **options), io.BytesIO()
    files = [entry for entry in listing["entries"] if "link" not in entry]
    ranges = [[entry.get("from", entry["path"]), 0, entry["size"]] for entry in files]
    outputs.fetch({"id": record.id, "area": listing["area"], "files": ranges}, Wire(stream, stream))
    stream.seek(0)
    got = {entry["path"]: f"-> {entry['link']}" for entry in listing["entries"] if "link" in entry}
    for entry in files:
        data = b"".join(iter(Wire(stream, stream).read_data, b""))
        assert hashlib.sha256(data).hexdigest() == entry["sha256"], entry["path"]
        got[entry["path"]] = data.decode()
    return got


def edit_settings(record, **changes):
    """Change job.json by hand, as its owner can."""
    job = json.loads(record.job_file.read_text())
    record.job_file.write_text(json.dumps(job | {"spec": job["spec"] | changes}))
