"""Reading authorized_keys, sudoers and sshd's settings, to say what they let in without showing the file."""

import base64
import hashlib
import re

from tpi import text

_KEY = re.compile(
    r"(?:^|\s)(?:ssh|ecdsa|sk)-\S+\s+((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)(?!\S)"
)
_SUDO_SETTING = re.compile(r"Defaults|\w+_Alias$|[@#]include")
_RULE = re.compile(r"[^\s,]+(?:\s*,\s*[^\s,]+)*")


def describe_key(line: str) -> str:
    """Name a line of authorized_keys by the fingerprint that `ssh-keygen -l` shows."""
    if not (match := _KEY.search(line)):
        return "a line that is no key"
    fingerprint = base64.b64encode(hashlib.sha256(base64.b64decode(match[1])).digest()).decode().rstrip("=")
    comment = line[match.end() :].strip()
    return f"the key SHA256:{fingerprint}" + (f" ({text.path(comment, 60)})" if comment else "")


def key_lines(content: str) -> list[str]:
    return [line.strip() for line in content.split("\n") if line.strip()[:1] not in ("", "#")]


def settings(content: str) -> list[str]:
    """The lines that count. In a sudoers file, #1000 is a UID and #include is a directive."""
    lines = (line.strip() for line in content.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not re.match(r"#(?!\d|include)", line)]


def _new_settings(old: str, new: str) -> list[str]:
    had = settings(old)
    return [line for line in settings(new) if line not in had]


def grantees(rules: list[str]) -> list[str]:
    """The users and %groups of these lines of a sudoers file."""
    lists = (match[0] for rule in rules if (match := _RULE.match(rule)) and not _SUDO_SETTING.match(match[0]))
    return list(dict.fromkeys(name.strip(' \t"') for names in lists for name in names.split(",")))


def describe_sudoers_change(old: str, new: str) -> str:
    """The end of a sentence such as "It was changed"."""
    names = [f"the group {name[1:]}" if name[:1] == "%" else name for name in grantees(_new_settings(old, new))]
    return f", and gives sudo to {text.path(text.some(names))}" if names else ""


def describe_sshd_change(old: str, new: str) -> str:
    """The end of a sentence such as "It was changed"."""
    keywords = dict.fromkeys(re.split(r"[\s=]", line)[0] for line in _new_settings(old, new))
    return f", and sets {text.path(text.some(keywords))}" if keywords else ""
