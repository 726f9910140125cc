"""What looks like a secret goes, and what a reader of the log needs stays."""

import time

import pytest

from tpi.doctor.bundle.redaction import MARK, redact, secret_values


@pytest.mark.parametrize(
    "line",
    [
        'Post "https://hooks.slack.com/services/T0/B0/hush": EOF',
        "https://hush.m.pipedream.net refused",
        r'{"url": "https:\/\/example.invalid\/hush"}',
        "GET http://s3:7071/bucket/key?X-Amz-Signature=hush&X-Amz-Date=1",
        "proxy me:hush@proxy.invalid:3128 refused",
        "proxy me:a@hush@proxy.invalid:3128 refused",
        "HTTPS_PROXY=hush:3128",
        "ada : PWD=/tmp ; USER=root ; ENV=A=hush ; COMMAND=/bin/true hush",
        "error: execve(): /home/ada/hush: No such file or directory",
        "CalledProcessError: Command '['rclone', 'hush']' returned non-zero exit status 1.",
        "Command 'echo hush' timed out",
        "Authorization: AWS4-HMAC-SHA256 Credential=hush/20260101, Signature=hush",
        "secret_access_key = hush",
        "{'access_key_id': 'a hush', 'bucket': 'b'}",
        '{"SecretAccessKey": "hush"}',
        "<AWSAccessKeyId>hush</AWSAccessKeyId>",
        "RESTIC_PASSWORD=hush",
        "rclone rcd --rc-user tpi --rc-pass hush",
        "rclone --s3-secret-access-key hush",
        "certificate is not valid for 'hush.example.invalid'",
        "URL can't contain control characters. '/services/hush x'",
        "it was hf_hushhushhushhushhush",
        "it was wJalrXUtnFEMI/K7MDENG/bPxRfiCYhushEXAMPL",
        "it was 0123456789abcdef0123hush",
        "it was Zm9v-hush_YmFyYmF6cXV4MTIz",
        "-----BEGIN OPENSSH PRIVATE KEY-----\nhush\n-----END OPENSSH PRIVATE KEY-----",
        "-----BEGIN RSA PRIVATE KEY-----\nhush",
    ],
)
def test_a_secret_goes(line):
    assert "hush" not in redact(line)
    assert MARK in redact(line)


@pytest.mark.parametrize(
    "line",
    [
        "2026-12-30T09:20:13.917Z slurmd.service slurmd[1250]: slurmd: CPUs=32 Boards=1 CPUSpecList=(null)",
        "2026-12-30T09:20:13.917Z tpi-mount@data.service sh[1]: mount.nfs: Connection timed out",
        "sched: Allocate JobId=1 NodeList=main-0 #CPUs=32 Partition=p3",
        "/var/lib/tpi/jobs/ada/j-3k9x0a1b2c3d/attempts/1/state.json is damaged: it is not JSON.",
        '"uuid": "8f14e45f-ceea-467f-a0e6-1c2d3e4f5a6b", "has_webhook": true',
        'File "/usr/lib/python3.11/subprocess.py", line 571, in run',
        "tpi's runtime: 1378bcb7a1981be2",
        "InsufficientInstanceCapacity",
    ],
)
def test_an_ordinary_line_stays(line):
    assert redact(line) == line


def test_the_values_of_secret_variables_go_wherever_they_are(tmp_path):
    variables = {"MY_TOKEN": "plain words", "TPI_SSH_KEY": str(tmp_path), "SHORT_KEY": "1", "USER": "somebody"}
    assert secret_values(variables) == ["plain words"]
    assert redact("somebody said plain words", ["plain words"]) == f"somebody said {MARK}"


@pytest.mark.parametrize("piece", ["a", "a:", "--a", "token", "a://", "A1b/", "'"])
def test_long_lines_do_not_take_long(piece):
    began = time.process_time()
    redact((piece * (4000 // len(piece)) + "\n") * 20)
    assert time.process_time() - began < 2
