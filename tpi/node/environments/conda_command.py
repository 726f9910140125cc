"""The `conda` of a job that has none of its own. A job has one environment, whatever its commands call that."""

import argparse
import os
import shlex
from pathlib import Path

from tpi.errors import BadInput
from tpi.node.environments import conda_install, packages, pip_install, programs, reuse
from tpi.node.environments.conda_install import CondaInstall, EnvironmentFile
from tpi.node.environments.context import Context
from tpi.node.environments.hooks import ACTIVATION

_FILES = ("environment.yml", "environment.yaml")
_NOTHING_TO_DO = ("init", "deactivate", "clean", "tos")


def _options(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options that mean nothing where there is one environment, and the words that are left for micromamba."""
    parser = argparse.ArgumentParser("conda", add_help=False, allow_abbrev=False)
    parser.add_argument("-n", "--name", "-p", "--prefix")
    parser.add_argument("-f", "--file")
    parser.add_argument("--solver")
    parser.add_argument("-y", "--yes", "--force", "--prune", action="store_true")
    return parser.parse_known_args(words)


def main(words: list[str], context: Context) -> int | list[str]:
    """Gives the exit status, or a command to become."""
    match words:
        case ["env", "create" | "update" as verb, *rest]:
            return _from_file(rest, context, creates=verb == "create" or not (context.prefix / "conda-meta").is_dir())
        case ["create" | "install" as verb, *rest]:
            return _install(rest, context, creates=verb == "create")
        case ["activate", *names]:
            _require_name(names[-1] if names else None, context)
        case ["run", *rest]:
            return _command_to_run(rest, context)
        case ["info", "--base"]:
            print(context.folder)
        case [verb, *_] if verb.startswith("shell."):
            print(f". {context.folder}/etc/profile.d/conda.sh")
        case ["list" | "remove" | "uninstall" | "update" as verb, *rest]:
            return [str(programs.micromamba()), verb, "--yes", f"--prefix={context.prefix}", *_options(rest)[1]]
        case [verb, *_] if verb in _NOTHING_TO_DO:
            pass
        case _:
            return [str(programs.micromamba()), *words]
    return 0


def _from_file(words: list[str], context: Context, *, creates: bool) -> int:
    options, rest = _options(words)
    path = Path(options.file or next(filter(os.path.exists, _FILES), _FILES[0])).absolute()
    file = EnvironmentFile.read(path)
    (for_conda := context.scratch / "environment.yml").write_text(file.for_conda)
    install = CondaInstall([*rest, "--file", str(for_conda)], context.prefix, creates=creates)
    name = options.name or (file.name if creates else context.state["conda_name"])
    if (code := _make(install, name, context)) or not file.for_pip:
        return code
    os.chdir(path.parent)
    return pip_install.make(["--upgrade", *file.for_pip], context)


def _install(words: list[str], context: Context, *, creates: bool) -> int:
    options, rest = _options(words)
    rest += ["--file", options.file] if options.file else []
    if not creates:
        _require_name(options.name, context)
    if not creates and not (context.prefix / "conda-meta").is_dir():
        if found := packages.of(context.prefix):
            raise BadInput("conda cannot add to what pip or uv has installed. Put the conda commands first.")
        python = (packages.python_version(context.prefix, found) or "3").rpartition(".")[0]
        has_python = any(word.partition("=")[0].rstrip("<>!~") == "python" for word in rest)
        creates, rest = True, rest + ([] if has_python else [f"python={python}"])
    return _make(
        CondaInstall(rest, context.prefix, creates=creates), options.name or context.state["conda_name"], context
    )


def _make(install: CondaInstall, name: str | None, context: Context) -> int:
    context.state["conda_name"] = name
    if not (code := reuse.make(install, context)):
        (context.folder / ACTIVATION).write_text(conda_install.activation(context.prefix, name))
    return code


def _require_name(name: str | None, context: Context) -> None:
    own = context.state["conda_name"]
    if name not in (None, "base", own):
        has = f"is '{own}'" if own else "has no such name"
        raise BadInput(
            f"conda: there is no environment '{name}'. A job has one, which {has}. "
            "Make it with `conda env create -f environment.yml`, or use `micromamba` for several."
        )


def _command_to_run(words: list[str], context: Context) -> list[str]:
    rest = list(words)
    while rest and rest[0].startswith("-"):
        option, equals, value = rest.pop(0).partition("=")
        if option in ("-n", "--name", "-p", "--prefix"):
            _require_name(value if equals or not rest else rest.pop(0), context)
        elif option == "--cwd":
            os.chdir(value if equals or not rest else rest.pop(0))
    return ["/bin/bash", "-c", f'. {shlex.quote(str(context.folder / ACTIVATION))} && exec "$@"', "conda run", *rest]
