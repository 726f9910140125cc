import random

import pytest
from pip._internal.req.req_file import preprocess

from tpi.node.environments import pip_syntax
from tpi.node.environments.pip_syntax import Option

PIECES = ["a", "b==1", " ", "#", " # why", "\\", "\\\n", "\n", "\n", "\r\n", "${SET}", "${UNSET}", "-e ."]


def test_the_lines_of_a_file_are_those_that_pip_finds(monkeypatch):
    monkeypatch.setenv("SET", "2")
    rng = random.Random(1)
    for _ in range(3000):
        text = "".join(rng.choices(PIECES, k=rng.randrange(12)))
        assert list(pip_syntax.lines(text.encode(), {"SET": "2"})) == list(preprocess(text)), repr(text)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-qUrdev.txt six", [Option("--quiet"), Option("--upgrade"), Option("--requirement", "dev.txt"), "six"]),
        (
            "--timeout 5 --retries=2 -e .",
            [Option("--timeout", "5"), Option("--retries", "2"), Option("--editable", ".")],
        ),
    ],
)
def test_an_option_has_its_long_name_and_its_value(words, expected):
    assert list(pip_syntax.arguments(words.split())) == expected


@pytest.mark.parametrize("word", ["--user", "-r", "--target=x", "-tx", "--pre=yes"])
def test_an_unknown_or_malformed_option_is_not_understood(word):
    (option,) = pip_syntax.arguments([word])
    assert not option.is_understood
