"""Keeping what looks like a secret out of a plan, which is posted where more people read it than the repository.

Only the value is hidden, so that the code around it can still be reviewed.
"""

import re

HIDDEN = "(not shown)"

_WORD = r"secrets?|passw(?:or)?d|passphrase|pass|tokens?|credentials?|(?:api|access|private|licen[cs]e|auth|_)key"
_NAME = rf"(?:{_WORD})(?![a-z])[\w.-]{{0,40}}"
_VALUE = r""""[^"\n]+"|'[^'\n]+'|[^\s"',()=][^\s"',)]*"""
_ASSIGNED = re.compile(
    rf"""({_NAME}["'\]]*[ \t]*[:=][ \t]*(?:\(\s*)?|--[\w-]{{0,40}}{_NAME} |^[ \t]*password |bearer )(?:{_VALUE})""",
    re.I | re.M,
)
_TOKEN = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b|\beyJ[\w-]{10,}\.[\w.-]{10,}"
    r"|\b(?:gh[pousr]_|github_pat_|hf_|sk-|xox[abp]-|glpat-)(?=[a-z_-]*[A-Z0-9])[\w-]{16,}"
    r"|(?<=://hooks\.slack\.com/)[\w/-]+"
)


def is_secret(name: str, value: str) -> bool:
    """Whether a setting looks like a secret, by its name or its value."""
    if name == "webhook":  # Whoever has its address can post to it.
        return not value.startswith("$")
    return bool(re.search(f"{_NAME}$", name, re.I)) or hide(value) != value


def hide(text: str) -> str:
    """Hide tokens, and what is assigned to a name such as `secret`. The text keeps as many lines."""
    return hide_tokens(_ASSIGNED.sub(rf"\1{HIDDEN}", text))


def hide_tokens(text: str) -> str:
    """Hide only what is a secret by its own form, such as a password in a URL or a well-known kind of token."""
    return _TOKEN.sub(HIDDEN, text)


def is_a_key_file(data: bytes) -> bool:
    return bool(re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY", data))
