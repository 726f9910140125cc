import hashlib
import json
import os
import pty
import random
import shlex
import subprocess
import sys

import pytest

from tests.support.client import git, job_file, until, write_files

CHECKSUMS = """
import hashlib, json, os
found = {}
for folder, _, names in os.walk("."):
    for path in (os.path.join(folder, name)[2:] for name in names):
        found[path] = hashlib.sha256(open(path, "rb").read()).hexdigest()
print(json.dumps(found))
"""


def test_a_queued_job_runs_the_code_as_it_was_pushed(tpi, project, full_cluster):
    write_files(project, {"edited.txt": "first\n", "deleted.txt": "here\n"})
    first = tpi.push(project, ["cat edited.txt deleted.txt", "echo scribble >> edited.txt"])
    assert tpi.info(first)["status"] == "Pending"

    write_files(project, {"edited.txt": "other\n"})
    (project / "deleted.txt").unlink()
    second = tpi.push(project, ["cat edited.txt", "test ! -e deleted.txt"])
    full_cluster()

    assert tpi("job", "listen", first).out == "first\nhere\n"
    assert tpi("job", "listen", second).out == "other\n"
    # The first job's edit in place reached neither the cache nor another job.
    write_files(project, {"edited.txt": "first\n"})
    assert tpi("job", "listen", tpi.push(project, ["cat edited.txt"])).out == "first\n"


def test_make_rebuilds_what_is_older_than_its_source_and_nothing_else(tpi, project):
    makefile = "all: z-program a-current\nz-program: main.src\n\tcp $< $@\na-current: main.src\n\tfalse\n"
    write_files(project, {"Makefile": makefile, "z-program": "old\n", "main.src": "new\n", "a-current": ""})
    for seconds, name in enumerate(["z-program", "main.src", "a-current"]):
        os.utime(project / name, ns=(0, 1_700_000_000_123_456_789 + seconds * 10**9))
    job = tpi.push(project, ["make -s", "cat z-program", "stat -c %.9Y main.src"], gpus=0)
    assert tpi("job", "listen", job).out == "new\n1700000001.123456789\n"

    (project / "z-program").touch()
    later = tpi.push(project, ["make -s", "cat z-program", "stat -c %.9Y main.src"], gpus=0)
    assert tpi("job", "listen", later).out.startswith("old\n")
    assert tpi.json("job", "diff", job, later)["files"] == []


def test_a_push_sends_only_what_the_cluster_lacks(tpi, project):
    data = random.Random(1).randbytes(3_000_000)
    write_files(project, {"a.bin": data, "copy/of/a.bin": data, "code.py": f"# {project}\n"})
    file = job_file(project, ["cmp a.bin copy/of/a.bin"], title=str(project))
    first = tpi.json("job", "push", file)
    assert first["upload"]["files"] == 3
    assert 3_000_000 < first["upload"]["size"] < 3_001_000
    assert tpi.json("job", "push", file)["upload"] == {"files": 0, "size": 0}

    (project / "a.bin").rename(project / "moved.bin")
    (project / "a.bin").symlink_to("moved.bin")
    write_files(project, {"code.py": "# " + "x" * 97 + "\n"})
    last = tpi.json("job", "push", file)
    assert last["upload"] == {"files": 1, "size": 100}
    assert tpi.finish(last["id"])["status"] == "Completed"


@pytest.mark.slow
def test_a_large_upload_shows_a_bar_on_a_terminal_and_needs_little_memory(tpi, project):
    with (project / "large.bin").open("wb") as file:
        file.truncate(700 << 20)
    reader, terminal = pty.openpty()
    push = tpi.but(TERM="xterm").start("job", "push", job_file(project, ["stat -c %s large.bin"]), stderr=terminal)
    os.close(terminal)
    drawn = b""
    with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            drawn += os.read(reader, 1 << 16)
    os.close(reader)
    job = push.stdout.read().decode().strip()
    assert push.wait() == 0
    assert b"Uploading" in drawn
    assert "━".encode() in drawn
    assert drawn.index(b"large.bin (700.0 MiB)") < drawn.index(b"Uploading")
    assert tpi("job", "listen", job).out == f"{700 << 20}\n"
    tpi("job", "delete", job, "--no-input")

    # Through a small process, because a child starts out with its parent's peak.
    with (project / "large.bin").open("r+b") as file:
        file.write(b"different")
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    job, peak = tpi.run([sys.executable, "-c", measure, tpi.program, "job", "push", project / "job.toml"]).out.split()
    assert int(peak) * (1 if sys.platform == "darwin" else 1024) < 100e6
    tpi("job", "wait", job)
    tpi("job", "delete", job, "--no-input")


def test_awkward_files_survive_both_ways(tpi, project, tmp_path):
    names = ["a b.txt", 'it\'s "quoted"', "-rf", "--help", "данные/模型 🙂.txt", "$(touch x)", "new\nline", "b\\s", "*"]
    names += [os.fsdecode(b"latin-\xe9")] if sys.platform == "linux" else []
    files = {name: os.fsencode(name) * 3 for name in names}
    files |= {"binary": bytes(range(256)) * 99, "empty": b"", "crlf": b"a\r\nb\r\n", "check.py": CHECKSUMS.encode()}
    write_files(project, files | {"run.sh": "#!/bin/sh\n", "vendor/lib/code.py": "nested = 1\n"})
    (project / "run.sh").chmod(0o755)
    (project / "empty-folder").mkdir()
    (project / "absolute").symlink_to(project / "binary")
    git(project / "vendor/lib", "init")
    commands = ["./run.sh", "test ! -x binary -a -d empty-folder -a -L absolute", "python check.py"]

    job = tpi.push(project, commands, outputs=["*"], ignore=[".git"])
    seen = json.loads(tpi("job", "listen", job).out)
    assert {name: seen[name] for name in files} == {n: hashlib.sha256(c).hexdigest() for n, c in files.items()}
    assert seen.keys() - files.keys() == {"run.sh", "vendor/lib/code.py", "absolute", "job.toml"}
    assert seen["absolute"] == seen["binary"]

    tpi("job", "pull", job, "--to", tmp_path / "back")
    assert {name: (tmp_path / "back" / name).read_bytes() for name in files} == files
    assert os.access(tmp_path / "back/run.sh", os.X_OK)
    assert not os.access(tmp_path / "back/binary", os.X_OK)


def test_risky_files_are_named_before_they_are_sent(tpi, project, tmp_path):
    write_files(project, {".env": "TOKEN=1", "data/big.csv": "", "src/data/loader.py": "", "../outside": "x"})
    (project / "away").symlink_to(tmp_path / "outside")
    pushed = tpi("job", "push", job_file(project, ["test ! -e away -a ! -e src/data"], ignore=["data/"]), "--listen")
    warnings = pushed.err[: pushed.err.index("Sent ")]
    assert "as secrets, which are not kept after the job: .env." in warnings
    assert f"away -> {tmp_path}/outside" in warnings
    assert "Python source is left out: src/data/ (by 'data/')." in warnings


def test_gitignore_is_applied_when_asked(tpi, project):
    write_files(project, {".gitignore": "*.log\n", "a.log": "", "sub/.gitignore": "!kept.log\n", "sub/kept.log": ""})
    listing = ["find . -name '*.log' | sort"]
    assert tpi("job", "listen", tpi.push(project, listing, gitignore=True)).out == "./sub/kept.log\n"
    assert tpi("job", "listen", tpi.push(project, listing)).out == "./a.log\n./sub/kept.log\n"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gpus": 3}, "gpus = 3: a node of cluster 'main' (2xH100) has only 2"),
        ({"instance_type": "8xh100"}, "gpus = 8"),
        ({"instance_type": "1xB200"}, "asks for B200 GPUs"),
        ({"cpus": 999}, "cpus = 999"),
        ({"memory": "1TB"}, "memory = 1.0 TiB"),
    ],
)
def test_a_job_that_can_never_fit_is_refused(tpi, project, keys, message):
    before = len(tpi.json("job", "list"))
    refused = tpi("job", "push", job_file(project, ["true"], **keys), "main", status=2)
    assert message in refused.err
    assert refused.out == ""
    assert len(tpi.json("job", "list")) == before


def test_pushing_one_id_many_times_runs_one_job(tpi, project):
    file = job_file(project, ["echo ran >> ~/idempotent"])
    code = "import sys, pathlib, tpi.jobs.push as p; p.push(pathlib.Path(sys.argv[1]), job_id='j-idempotent00')"
    command = [sys.executable, "-c", code, file]
    assert [p.wait() for p in [subprocess.Popen(command, env=tpi.env, cwd=tpi.cwd) for _ in range(3)]] == [0, 0, 0]
    tpi("job", "wait", "j-idempotent00")
    tpi.run(command)
    assert tpi.ssh("main", "cat ~/idempotent; squeue -h -t all -n j-idempotent00 -o %j") == "ran\nj-idempotent00"


def test_a_push_killed_while_uploading_runs_nothing_and_the_next_goes_on_from_there(bob, project):
    with (project / "large.bin").open("wb") as file:
        file.write(os.urandom(8))
        file.truncate(size := 300 << 20)
    before, file = bob.json("job", "list"), job_file(project, ["stat -c %s large.bin"])
    parts = "find /var/lib/tpi/uploads/bob -path '*/partial/*' -size +1M"
    wait = shlex.join(["timeout", "60", "sh", "-c", f"echo; until {parts} | grep -q .; do sleep 0.01; done"])
    with bob.start("ssh", "main", "--", wait) as watcher:
        watcher.stdout.readline()
        push = bob.start("job", "push", file)
        watcher.stdout.read()
    push.kill()
    push.communicate()
    until(lambda: not bob.ssh("main", "ls /var/lib/tpi/uploads/bob/staging"))
    assert bob.json("job", "list") == before

    held = int(bob.ssh("main", f"{parts} -printf %s"))
    job = bob.json("job", "push", file)
    assert job["upload"] == {"files": 1, "size": size - held}
    assert bob("job", "listen", job["id"]).out == f"{size}\n"
    assert not bob.ssh("main", parts)
    bob("job", "delete", job["id"], "--no-input")


def test_chatter_from_a_users_shell_does_no_harm(bob, project):
    bob.ssh("main", """sed -i '1i printf "{hello"' ~/.bashrc""")
    try:
        assert bob("job", "listen", bob.push(project, ["echo fine"])).out == "fine\n"
    finally:
        bob.ssh("main", "sed -i 1d ~/.bashrc")
