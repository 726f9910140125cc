"""Hiding secrets, and nothing else."""

import pytest

from tpi.plan import redaction


@pytest.mark.parametrize(
    "line",
    [
        "password: S3CRET",
        "run('x --token S3CRET')",
        "'Authorization: Bearer S3CRET'",
        "k = 'hf_S3CRETabcdefghijk'",
        '{"WANDB_KEY": "S3CRET"}',
        'TOKEN = (\n    "S3CRET"\n)',
    ],
)
def test_lines_that_look_like_secrets(line):
    assert "S3CRET" not in redaction.hide(line)


@pytest.mark.parametrize(
    "line",
    [
        "pip install tokenizers==0.1 other",
        'user("a", password="", groups=["sudo"])',
        "if token == x:",
        "hf_hub_download_all()",
    ],
)
def test_code_that_only_resembles_a_secret_stays_readable(line):
    assert redaction.hide(line) == line
