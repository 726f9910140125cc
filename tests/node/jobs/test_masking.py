"""The values of secrets never reach a log or an event, however the job's output is split."""

import json
import os
import random
import subprocess
import sys
from urllib.parse import quote, quote_plus

import pytest

from tpi.node.jobs import events, masking
from tpi.node.jobs.masking import MASK, Masker, Stream

TOKEN = "hf_Qx7Lm2Vt9Zc4Rb8Nw"


def masker_of(*secrets):
    return Masker(spelling for secret in secrets for spelling in masking.spellings(os.fsencode(secret)))


def masked_slowly(values, data):
    """The definition: each byte of an occurrence goes, and occurrences that overlap share a mask."""
    result, covered_to = b"", 0
    for position in range(len(data)):
        end = max((position + len(value) for value in values if data.startswith(value, position)), default=0)
        if position >= covered_to:
            result += MASK if end else data[position : position + 1]
        covered_to = max(covered_to, end)
    return result


@pytest.mark.parametrize("seed", range(120))
def test_a_log_is_the_same_wherever_it_is_split(seed):
    """With so few letters, values overlap and contain each other. Many of them are looked up by an index."""
    chance = random.Random(seed)

    def letters(length):
        return bytes(chance.choices(b"ab]\n\xff"[: 2 + seed % 4], k=length))

    values = {letters(chance.choice([4, 7, 14, 15, 16, 40, 128, 129, 300])) for _ in range(chance.choice([1, 3, 30]))}
    values |= {value[len(value) // 2 :] + letters(3) for value in sorted(values)[:2]}
    pieces = [*sorted(values), *(value[: chance.randrange(len(value))] for value in sorted(values)), letters(9), b"-"]
    data = b"".join(chance.choices(pieces, k=14))
    stream, log, position = Stream(Masker(values)), b"", 0
    while position < len(data):
        position += (size := chance.choice([1, 2, 5, 50, 700]))
        log += stream.feed(data[position - size : position])
        held = stream._held
        assert not held or any(value.startswith(held) and value != held for value in values)
    log += stream.feed(b"", last=True)
    assert log == masked_slowly(values, data)
    assert not [value for value in values if value in log]


def test_only_what_could_begin_a_secret_is_held_back():
    stream = Stream(masker_of(TOKEN, "\nwith line ends\n"))
    said = [b"epoch 1\n", b"10%", b" token: hf_Qx", b"", TOKEN[5:].encode(), b" hf_", b"hub\n"]
    assert list(map(stream.feed, said)) == [b"epoch 1\n", b"10%", b" token: ", b"", MASK, b" ", b"hf_hub\n"]


def test_a_value_is_masked_as_programs_print_it():
    secret = "p@ss 'wö' \"rd\"\\"
    masker = masker_of(secret, "first line\r\nsecond line\n")
    traced = subprocess.run(["bash", "-xc", ': "$0"', secret], capture_output=True, env={"LANG": "C.UTF-8"}).stderr
    printed = [json.dumps(secret), repr(secret), quote(secret, safe=""), traced.decode()]
    assert list(map(masker.text, printed)) == ['"***"', "'***'", "***", "+ : '***'\n"]
    assert masker.text("first line\r\nsecond line\n[0] second line") == "***\n[0] ***"


def test_a_value_is_masked_in_a_path_and_in_a_query():
    secret = "Ab1/Cd2+ Ef3"
    assert masker_of(secret).text(f"/{quote(secret)}?q={quote_plus(secret)}") == "/***?q=***"


def test_a_value_of_under_four_bytes_is_left_alone():
    assert masker_of("", "1", " yes\n", "1234").text("yes, step 1 of 1234") == "yes, step 1 of ***"


def test_an_event_is_masked_before_it_is_cut_short(tmp_path):
    events.Writer(tmp_path / "events", [], masker_of(TOKEN)).note(events.NOTE, "x" * 1990 + TOKEN)
    assert json.loads((tmp_path / "events").read_text())["message"] == "x" * 1990 + "***"


WORKER = """
import os, pathlib, sys
from tpi.node.jobs.masking import Masker
from tpi.node.runner.channel import Lines
from tpi.node.runner.shell import Shell
folder, token, script = pathlib.Path(sys.argv[1]), *sys.argv[2:]
shell = Shell(folder, folder / "log", Masker([token.encode()]))
shell.run(["/bin/bash", "-c", script], {"T": token, "LOG": str(folder / "log")}, 999, Lines(os.pipe()[0]), lambda: None)
"""


def test_a_pause_amid_a_secret_shows_what_came_before_it_and_nothing_of_it(tmp_path):
    script = 'printf "a ${T:0:9}"; until [ -s $LOG ]; do sleep 0.01; done; cp $LOG $LOG.then; printf "${T:9} b hf" >&2'
    subprocess.run([sys.executable, "-c", WORKER, tmp_path, TOKEN, script], check=True, timeout=60)
    assert [(tmp_path / name).read_text() for name in ("log.then", "log")] == ["a ", "a *** b hf"]
