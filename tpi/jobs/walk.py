"""Which files of a project a push takes, and what about them deserves a warning."""

import itertools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tpi import text
from tpi.errors import TpiError
from tpi.jobs.places import Places
from tpi.node.jobs import credentials, patterns

PARTIAL_PULLS = ".tpi-partial"
LARGE = 100 << 20

_MOST_NAMED = 5
_PEEK_AT = 200  # Entries of a dropped folder to look at for Python source. It is never walked beyond that.
_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|site-packages|build|dist|wandb|.*venv.*|env|.*\.egg-info")

_WARNINGS = {
    "outside": "These symlinks point out of the project, and what they point to is not sent: {}.",
    "large": "Sending very large files: {}. Add them to `ignore` unless the job needs them.",
    "secret": "Too large to be sent as secrets, so these are kept as other files are: {}.",
    "source": "Python source is left out: {}. A leading slash makes a pattern match at the project's root alone.",
    "venv": "Sending a virtual environment: {}. Each job makes its own, so add it to `ignore`.",
    "special": "Left out, since they are neither files, folders nor symlinks: {}.",
}

_Rules = list[patterns.Rule]


class Walk:
    """Yields each path that is taken, with its lstat: parents first, and names in order."""

    def __init__(self, root: Path, ignore: list[str], gitignore: bool = False, places: Places | None = None) -> None:
        self.root = root.resolve()
        self.places = places or Places(self.root)
        self._ignore = patterns.parse(ignore)  # Overrides the .gitignore files.
        self._gitignore = gitignore
        self._named: dict[str, list[str]] = defaultdict(list)
        self._counts: dict[str, int] = defaultdict(int)

    def __iter__(self) -> Iterator[tuple[str, os.stat_result]]:
        self._named.clear()
        self._counts.clear()
        always = patterns.parse([PARTIAL_PULLS, *([".git"] if self._gitignore else [])])
        levels = [self._folder("", always)]
        try:
            while levels:
                for path, found, rules in levels[-1]:
                    yield path, found
                    if stat.S_ISDIR(found.st_mode):
                        levels.append(self._folder(path + "/", rules))
                        break
                else:
                    levels.pop()
        except OSError as error:
            raise unreadable(error) from None

    def warnings(self) -> list[str]:
        def listed(kind: str) -> str:
            more = self._counts[kind] - len(self._named[kind])
            return ", ".join(self._named[kind]) + (f" and {more:,} more" if more else "")

        return [message.format(listed(kind)) for kind, message in _WARNINGS.items() if self._counts[kind]]

    def link_target(self, path: str) -> str:
        """What the link says on the cluster. One that stays in the project must still do so there."""
        link = self.root / path
        target, real = os.readlink(link), Path(os.path.realpath(link))
        if not real.is_relative_to(self.root):
            self._notice("outside", f"{path} -> {target}")
        elif os.path.isabs(target) or os.path.normpath(os.path.join(os.path.dirname(path), target)).startswith("../"):
            return os.path.relpath(real, link.parent)
        return target

    def _notice(self, kind: str, what: str) -> None:
        self._counts[kind] += 1
        if len(self._named[kind]) < _MOST_NAMED:
            self._named[kind].append(what)

    def _folder(self, prefix: str, inherited: _Rules) -> Iterator[tuple[str, os.stat_result, _Rules]]:
        """What is taken of one folder, each with the rules that apply below it."""
        folder = f"{self.root}/{prefix}"
        is_touched = self.places.is_touched(prefix[:-1])
        names = self.places.names(prefix[:-1]) if is_touched else sorted(os.listdir(folder))
        if self._gitignore and ".gitignore" in names and stat.S_ISREG(os.lstat(folder + ".gitignore").st_mode):
            content = os.fsdecode(Path(folder, ".gitignore").read_bytes()).removeprefix("\ufeff")
            inherited = inherited + patterns.parse(re.split(r"\r?\n", content), prefix)
        rules = inherited + self._ignore
        any_name, any_path = patterns.united(rules)
        for name in names:
            path = prefix + name
            try:
                found = os.lstat(self.places.of(path) if is_touched else folder + name)
            except FileNotFoundError:
                continue
            is_folder = stat.S_ISDIR(found.st_mode)
            encoded = os.fsencode(path)
            has_rule = any_name.fullmatch(encoded, encoded.rfind(b"/") + 1) or any_path.fullmatch(encoded)
            if has_rule and (rule := patterns.last_match(rules, path, is_folder)) and not rule.negated:
                if prefix and not rule.anchored and self._is_source(path, is_folder, rule):
                    self._notice("source", f"{path}{'/' if is_folder else ''} (by '{rule.text}')")
            elif is_folder:
                yield path, found, inherited
            elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                self._check_for_warnings(path, name, found)
                yield path, found, inherited
            else:
                self._notice("special", path)

    def _check_for_warnings(self, path: str, name: str, found: os.stat_result) -> None:
        if found.st_size >= LARGE:
            self._notice("large", f"{path} ({text.size(found.st_size)})")
        if found.st_size > credentials.LARGEST and credentials.has_credential_name(path):
            self._notice("secret", path)
        if name == "pyvenv.cfg":
            self._notice("venv", path.removesuffix(name) or "./")

    def _is_source(self, path: str, is_folder: bool, rule: patterns.Rule) -> bool:
        """Whether a pattern that was probably meant for the root drops code further down."""
        if not is_folder:
            return path.endswith(".py") and not rule.text.endswith(".py")
        if _NOT_SOURCE.fullmatch(os.path.basename(path)) or os.path.exists(f"{self.root}/{path}/pyvenv.cfg"):
            return False
        folders, budget = [f"{self.root}/{path}"], _PEEK_AT
        if os.path.exists(f"{folders[0]}/__init__.py"):
            return True
        while folders and budget:
            try:
                with os.scandir(folders.pop(0)) as entries:
                    for entry in itertools.islice(entries, budget):
                        budget -= 1
                        if entry.name.endswith(".py"):
                            return True
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
            except OSError:  # It is left out anyway, and this is only for a warning.
                continue
        return False


def read_start(path: str, size: int) -> bytes | None:
    """The first `size` bytes of a file, or None if it has gone. `open` would take several times as long."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(OSError(error.errno, error.strerror, path)) from None


def unreadable(error: OSError) -> TpiError:
    """The error for a file of the project that cannot be read."""
    return TpiError(
        f"Cannot read {text.path(str(error.filename), 200)}: {error.strerror}. Fix that, or add it to `ignore`."
    )
