"""What a job's variables become, and which a push refuses."""

import os
import subprocess

import pytest

from tests.support.records import descriptor, job_record
from tpi.errors import BadInput
from tpi.jobs.submission import JobSubmission
from tpi.node.runner import variables
from tpi.spec import startable
from tpi.spec.job import JobSpec

BASE = {"PATH": "/usr/bin:/bin", "HOME": "/home/$USER", "USER": "ada", "PWD": "/work", "TPI_CPUS": "4", "PORT": "81"}


def pushed(**keys):
    return JobSubmission(JobSpec(**{"commands": ["true"]} | keys))


def values(env, secrets=None, **keys):
    secrets = secrets or {}
    spec = job_record(env=env, secrets=list(secrets), **keys)["spec"]
    startable.check(spec, secrets)
    return variables.Own(spec, secrets).over(BASE)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("PATH", "/opt/x:$PATH", "/opt/x:/usr/bin:/bin"),
        ("PATH", "${PATH}:~/bin:/opt/my tools", "/usr/bin:/bin:/home/$USER/bin:/opt/my tools"),
        ("LD_LIBRARY_PATH", "/opt/lib:$LD_LIBRARY_PATH", "/opt/lib"),
        ("PYTHONPATH", "$PYTHONPATH:$PWD/src::.", "/work/src::."),
        ("PKG_CONFIG_PATH", "$PKG_CONFIG_PATH:/x", "/x"),
        ("HF_HOME", "~/my models", "/home/$USER/my models"),
        ("DATA", "/data/$USER/*.tar", "/data/ada/*.tar"),
        ("RUN", "run-${USER}_$TPI_CPUS", "run-ada_4"),
        ("OMP_NUM_THREADS", "$TPI_CPUS", "4"),
        ("CFLAGS", "-O2 -I$PWD/include", "-O2 -I/work/include"),
        ("XLA_FLAGS", "$XLA_FLAGS --fast", " --fast"),
        ("TARGET", "$USER@host:~/runs", "ada@host:~/runs"),
    ],
)
def test_references_are_filled_in_once(name, value, expected):
    assert values({name: value}) == {name: expected}


@pytest.mark.parametrize(
    "value",
    [
        *("pa$$word", "s3cr$et", "$ECRET1", "pa$$HOME", "$2b$12$R9h/cIPz0gi", "$argon2id$v=19$m=65536", "$", "$5", "~"),
        *("^layer\\.\\d+$", "^$USER$", "/tmp/.*$", "$.store.book[0]", "~user/x", "host:~/x"),
        *("Hello $USER, from $HOME", "Q: ${V} A:", "out/${step}.pt", "log-$RANK", "${oc.env:HOME}", '{"a":"$HOME"}'),
        "echo $(date) `id`",
    ],
)
def test_passwords_patterns_and_templates_stay_text(value):
    assert values({"V": value}) == {"V": value}


def test_variables_refer_to_each_other_in_any_order_and_a_secret_stays_as_it_is():
    env = {"PATH": "$CUDA/bin:$PATH", "CUDA": "$ROOT/cuda", "ROOT": "/opt", "URL": "https://u:$TOKEN@x/", "P": "$PORT"}
    assert values(env, {"TOKEN": "$HOME"}, ports=[80]) == {
        "PATH": "/opt/cuda/bin:/usr/bin:/bin",
        "CUDA": "/opt/cuda",
        "ROOT": "/opt",
        "URL": "https://u:$HOME@x/",
        "P": "81",
        "TOKEN": "$HOME",
    }


def test_what_an_earlier_client_let_in_stays_text():
    assert variables.Own(job_record(env={"D": "$HOME/$x"})["spec"], {}).over(BASE) == {"D": "$HOME/$x"}


def test_a_rerun_keeps_what_an_earlier_tpi_let_in_and_checks_what_its_flags_give():
    first = JobSpec(commands=["true"], env={"D": "$SCRATCH/data", "PS1": "> "}, sweep={"T": ["${NAME}", "b"]})

    def rerun(**env):
        again = first.overridden({"env": env})
        return JobSubmission(again, rerun_of="s-first", inherited=startable.unchanged(first, again)).request["spec"]

    assert variables.Own(rerun(LR="1"), {}).over(BASE) == {"D": "$SCRATCH/data", "PS1": "> ", "LR": "1"}
    with pytest.raises(BadInput, match=r"env.D: \$OTHER has no value"):
        rerun(D="$OTHER/data")


def test_what_the_loader_fills_in_is_left_to_it():
    env = {"LD_PRELOAD": "/usr/$LIB/libtcmalloc.so", "LD_LIBRARY_PATH": "$ORIGIN/../lib:/opt/${PLATFORM}"}
    assert values(env) == env


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env": {"PATH": "$CUDA_HOME/bin:$PATH"}}, r"env.PATH: \$CUDA_HOME has no value .* Give CUDA_HOME one"),
        ({"env": {"PATH": "/x:$PAHT"}}, "Did you mean 'PATH'"),
        ({"env": {"D": "$SCRATCH/data"}}, r"env.D: \$SCRATCH has no value"),
        ({"env": {"D": "$HOME/${step}"}}, r"\$\{step\} has no value .* `export D=…` in a command"),
        ({"sweep": {"D": ["a", "${ROOT}/b"]}}, r"sweep.D: \$\{ROOT\} has no value"),
        ({"env": {"P": "$PORT"}, "ports": [8000], "framework": "deployment"}, r"\$PORT has no value"),
        ({"env": {"PYTHONPATH": "$(pwd)"}}, r"such as \$PWD"),
        ({"env": {"PATH": "/x${PATH:+:${PATH}}"}}, r"only \$NAME"),
        ({"env": {"HF_TOKEN": "${HF_TOKEN}"}}, r'secrets = \["HF_TOKEN"\]'),
        ({"env": {"A": "$B/a", "B": "$A/b"}}, "refer to each other: A, B"),
        ({"env": {"BIG": "x" * 200_000}}, "env.BIG has 195.3 KiB, .* Put it in a file"),
        ({"env": {"BIG": "é" * 70_000}}, "env.BIG has 136.7 KiB"),
        ({"sweep": {"BIG": ["a", "x" * 200_000]}}, "sweep.BIG has 195.3 KiB"),
        ({"secrets": ["HUGE"]}, "secrets: HUGE has 195.3 KiB"),
        ({"env": {f"V{n}": "x" * (100_000 + n) for n in range(11)}}, "together they have 1.0 MiB.*V10, V9, V8"),
        ({"env": {"V0": "x"} | {f"V{n + 1}": f"$V{n}" * 9 for n in range(50)}}, "env.V6 has"),
        ({"commands": ["true", "python -c " + "x" * 200_000]}, r"commands\[1\] has 195.3 KiB"),
        ({"commands": [f"python -c '{'x; ' * 70_000}'"]}, r"commands\[0\] has 205.1 KiB"),
        ({"framework": "mpi", "roles": {"master": {"command": "x" * 200_000}}}, "roles.master.command has"),
        ({"sweep": {"RANDOM": [1, 2]}}, "sweep: bash sets RANDOM itself"),
    ],
)
def test_a_push_refuses_what_is_unclear_or_cannot_start(monkeypatch, keys, message):
    monkeypatch.setenv("HUGE", "s" * 200_000)
    with pytest.raises(BadInput, match=message) as refused:
        pushed(**keys)
    assert len(str(refused.value)) < 300


def test_the_longest_variable_is_the_longest_that_starts():
    value = "x" * (variables.LONGEST - len("V="))
    assert subprocess.run(["/bin/true"], env=values({"V": value})).returncode == 0
    with pytest.raises(BadInput):
        values({"V": value + "x"})
    if os.sysconf("SC_PAGE_SIZE") == 4096:
        with pytest.raises(OSError, match="too long"):
            subprocess.run(["/bin/true"], env={"V": value + "x"})


@pytest.mark.parametrize(
    "command",
    [f"cat > data <<END\n{'x' * 200_000}\nEND", f"echo {'x' * 200_000} | base64 -d", "touch 'a b'\n" * 12_000],
    ids=["here-document", "builtin", "many lines"],
)
def test_a_long_command_with_no_long_argument_is_let_in(command):
    assert pushed(commands=[command]).request["spec"]["commands"] == [command]


def test_each_refused_name_is_one_that_bash_does_not_pass_on():
    for name in startable.OF_BASH:
        show = f'cd /; echo "${name}"; /usr/bin/printenv {name}; true'
        assert subprocess.run(["/bin/bash", "-c", show], env={name: "17"}, capture_output=True).stdout != b"17\n17\n"


def test_a_cluster_that_leaves_references_as_text_is_named():
    submission = pushed(env={"PATH": "/x:$PATH", "P": "pa$$"}, sweep={"D": ["a", "~/b"]})
    (warning,) = submission.warnings(descriptor(), {"guards_secrets": True})
    assert "leaves $ and ~ as text in PATH, D. An operator updates it" in warning
    assert submission.warnings(descriptor(), {"guards_secrets": True, "expands_env": True}) == []
