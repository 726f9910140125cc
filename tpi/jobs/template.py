"""New job files, from tpi's templates or from those that a person has saved."""

import itertools
import json
import re
import tomllib
from pathlib import Path
from typing import TypedDict

from tpi import paths, text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.jobs import conventions

_BUILT_IN = Path(__file__).with_name("templates")


class Template(TypedDict):
    """A row of `tpi job template list`."""

    id: str
    status: str  # built-in or saved.
    framework: str | None  # None if the file is not TOML.
    about: str  # The first sentence of its first comment.
    file: str


def _files() -> dict[str, Path]:
    return {
        path.stem: path for folder in (_BUILT_IN, paths.state("templates")) for path in sorted(folder.glob("*.toml"))
    }


def find(name: str) -> Path:
    if name not in (files := _files()):
        raise NotFound(f"There is no template '{name}'.{text.suggest(name, files) or ' See `tpi job template list`.'}")
    return files[name]


def _describe(name: str, path: Path) -> Template:
    content = path.read_text(encoding="utf-8", errors="replace")
    try:
        framework = str(tomllib.loads(content).get("framework", "simple"))
    except tomllib.TOMLDecodeError:
        framework = None
    about = ""
    if content.startswith("#"):
        about = content.partition("\n")[0].removeprefix("# ").partition(". ")[0].rstrip(".")
    status = "built-in" if path.parent == _BUILT_IN else "saved"
    return {"id": name, "status": status, "framework": framework, "about": about, "file": str(path)}


def list_templates() -> list[Template]:
    return [_describe(name, path) for name, path in _files().items()]


def file_to_save(name: str, *, force: bool = False) -> Path:
    """Where a new template of this name goes. With `force`, the name may be that of a saved one."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name):
        raise BadInput(f"'{name}' cannot name a template. Use lower-case letters, digits and dashes.")
    existing = _files().get(name)
    if existing and existing.parent == _BUILT_IN:
        raise TpiError(f"Template '{name}' exists. Choose another name.")
    if existing and not force:
        raise TpiError(f"Template '{name}' exists. Choose another name, or use --force.")
    return paths.state("templates") / f"{name}.toml"


def delete(name: str) -> None:
    if (path := find(name)).parent == _BUILT_IN:
        raise TpiError(f"Template '{name}' is built in, and cannot be deleted.")
    path.unlink()


def _fitted(content: str, folder: Path) -> str:
    """A built-in template, with the commands that install this folder and patterns that leave out its environments."""

    def listed(items: list[str]) -> str:
        return ", ".join(json.dumps(text.printable(item), ensure_ascii=False) for item in items)

    if install := conventions.Project(folder).install():
        usual = re.escape(listed([conventions.REQUIREMENTS]))
        opening = rf"(?m)^(commands = \[\s*)(?:(?:# )?{usual},(\s+))?"
        content = re.sub(opening, lambda start: f"{start[1]}{listed(install)},{start[2] or ' '}", content)
    if found := conventions.environments(folder, tomllib.loads(content)["ignore"]):
        content = re.sub(r"(?m)^(ignore = .*)\]$", lambda line: f"{line[1]}, {listed(found)}]", content)
    return content


def write_job_file(folder: Path, name: str | None = None, template: str = "simple") -> Path:
    """Write NAME.tp.toml, or the first free of tp.config.toml, tp.config1.toml, … Never overwrites."""
    if name is not None and not Path(name).name.removesuffix(".toml").removesuffix(".tp").strip(" ."):
        raise BadInput(f"'{name}' cannot name a job file. Try `tpi job init train`.")
    source = find(template)
    content = _fitted(source.read_text(), folder).encode() if source.parent == _BUILT_IN else source.read_bytes()
    numbered = (f"tp.config{number or ''}.toml" for number in itertools.count())
    for candidate in [name if name.endswith(".toml") else f"{name.removesuffix('.tp')}.tp.toml"] if name else numbered:
        path = folder / candidate
        try:
            with path.open("xb") as file:
                file.write(content)
        except FileExistsError:
            continue
        except OSError as error:
            raise TpiError(f"Cannot write {path}: {error.strerror}.") from None
        return path
    raise TpiError(f"{path} exists, and was left as it is. Choose another name.")
