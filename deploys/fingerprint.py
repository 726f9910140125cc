"""A digest of what the deploys do, made from their source without importing it.

It covers each definition that the plans or a provider's hooks use, directly or not, and the files that those name. So
it leaves out what only runs the deploys, but for the connector's scripts that decide modes. Nor does it depend on
comments, docstrings, annotations, operations' labels, the order of definitions, or what tpi's modules, functions,
constants, variables and files are called. Any other edit changes it, even one with no effect, such as a new name for a
field or a keyword.

To render the plans would be more exact, but takes pyinfra's process, and values that a preview does not know yet.
"""

import ast
import builtins
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tpi.deploys import assets

# Whatever else of tpi the deploys use is a part of the runtime, which has a digest of its own.
_FOLLOWED = ("tpi.deploys", "tpi.spec")
_CONNECTOR_SCRIPTS = ("connector/root-shell.sh", "connector/upload.sh")  # They set the umask, and a new file's mode.
_LABELLED = ("pyinfra.operations.", "tpi.deploys.operations.")  # Their keyword `name` is only a label.
_UNUSED_FIELDS = {"annotation", "returns", "ctx", "kind", "type_comment", "type_params"}
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_JINJA_COMMENT = re.compile(r"(\{#-?).*?(-?#\})", re.DOTALL)


def digest_deploys(package: Path) -> str:
    """`package` is the folder of `tpi`."""
    return _Fingerprint(package).digest()


def inputs(package: Path) -> list[Path]:
    """Every file on which the digest may depend, this module among them."""
    found = [path for name in _FOLLOWED for path in (package / name.removeprefix("tpi.")).rglob("*")]
    return sorted(path for path in found if "__pycache__" not in path.parts and path.is_file())


class _Module:
    """A module's top-level names."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.imports: dict[str, str] = {}  # The full name of each.
        self.definitions: dict[str, list[ast.stmt]] = {}
        self.other_statements: list[ast.stmt] = []
        self.package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for statement in ast.parse(path.read_bytes(), path).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.imports |= _imported(statement, self.package)
            elif defined := _defined(statement):
                for each in defined:
                    self.definitions.setdefault(each, []).append(statement)
            elif not _is_docstring(statement):
                self.other_statements.append(statement)


def _imported(statement: ast.Import | ast.ImportFrom, package: str) -> dict[str, str]:
    if isinstance(statement, ast.Import):
        full_names = {each.asname: each.name for each in statement.names if each.asname}
        packages = [each.name.partition(".")[0] for each in statement.names if not each.asname]
        return full_names | {name: name for name in packages}
    start = [package.rsplit(".", statement.level - 1)[0]] if statement.level else []
    origin = [*start, statement.module] if statement.module else start
    return {each.asname or each.name: ".".join([*origin, each.name]) for each in statement.names}


def _defined(statement: ast.stmt) -> list[str]:
    """The names that a statement binds, if that is all that it does."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.AnnAssign):
        targets: list[ast.expr] = [statement.target]
    elif isinstance(statement, ast.Assign):
        first = statement.targets[0]
        targets = [*first.elts, *statement.targets[1:]] if isinstance(first, ast.Tuple) else statement.targets
    else:
        return []
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    return names if len(names) == len(targets) else []


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _dotted(node: ast.expr) -> list[str]:
    """The parts of `a.b.c`, or none if the expression is anything else."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute) and (start := _dotted(node.value)):
        return [*start, node.attr]
    return []


class _Fingerprint:
    """Writes out the definitions in the order in which they are first used, each with a number for its name."""

    _current: _Module  # The one whose definition is being written.

    def __init__(self, package: Path) -> None:
        self._package = package
        self._module = cache(self._read_module)
        self._numbers: dict[tuple[str, str], int] = {}  # For each module and name that has been met.
        self._pending: list[tuple[str, str]] = []
        self._files = _file_digests(package / "deploys/files")
        self._keywords: dict[str, set[str]] = {}  # For each function's name, those with which it is called.
        self._parameters: list[tuple[str, list[str]]] = []  # Each function's name, and its parameters'.
        self._scopes: list[dict[str, int]] = []  # The variables of the functions that are being written.
        self._tokens: list[str] = []

    def digest(self) -> str:
        self._number("tpi.deploys.plans", "PLANS")
        self._number("tpi.deploys.settings", "NodeSettings")  # The deploys name it only in annotations.
        self._tokens += [self._files[name] for name in _CONNECTOR_SCRIPTS]
        for provider in sorted({path.stem for path in self._package.glob("deploys/providers/[!.]*")}):
            module = self._module(f"tpi.deploys.providers.{provider}")
            if module and ("HOOKS" in module.definitions or "HOOKS" in module.imports):
                self._tokens += [provider, *self._follow([*module.name.split("."), "HOOKS"])]
        while self._pending:
            self._write_definition(*self._pending.pop(0))
        # It matters what a parameter is called where a caller names it.
        for function, parameters in self._parameters:
            self._tokens += [name if name in self._keywords.get(function, ()) else "_" for name in parameters]
        # A file that no module names in full may still be used, under a name that is put together.
        sources = "".join(path.read_text(encoding="utf-8") for path in self._package.glob("deploys/**/*.py"))
        self._tokens += [name + digest for name, digest in self._files.items() if f'"{name}"' not in sources]
        return hashlib.sha256("\0".join(self._tokens).encode()).hexdigest()[:16]

    def _read_module(self, name: str) -> _Module | None:
        if name.startswith(_FOLLOWED):
            stem = self._package.joinpath(*name.split(".")[1:])
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path.is_file():
                    return _Module(name, path)
        return None

    def _number(self, module: str, name: str) -> str:
        """Stands for a top-level name. The empty name stands for the module's statements that define nothing."""
        if (module, name) not in self._numbers:
            self._numbers[module, name] = len(self._numbers)
            self._pending.append((module, name))
            found = self._module(module)
            if found and found.other_statements:
                self._number(module, "")
        return f"global {self._numbers[module, name]}"

    def _write_definition(self, module_name: str, name: str) -> None:
        module = self._module(module_name)
        assert module
        self._current = module
        if name:
            self._write(module.definitions[name], is_definition=True)
        else:
            self._write(module.other_statements)

    def _write(self, node: object, is_definition: bool = False) -> None:
        if isinstance(node, list):
            for item in node:
                if not _is_docstring(item):
                    self._write(item, is_definition)
        elif not isinstance(node, ast.AST):
            self._tokens.append(ascii(node))
        elif isinstance(node, ast.Constant):
            digest = self._files.get(node.value) if isinstance(node.value, str) else None
            self._tokens.append(digest or ascii(node.value))
        elif isinstance(node, ast.Name | ast.Attribute) and (parts := _dotted(node)):
            self._tokens += self._resolve(parts)
        elif isinstance(node, ast.arg):
            self._tokens += self._resolve([node.arg])
        elif isinstance(node, _SCOPES):
            self._scopes.append(self._variables(node))
            self._write_fields(node, is_definition)
            self._scopes.pop()
        else:
            self._write_fields(node, is_definition)

    def _write_fields(self, node: ast.AST, is_definition: bool) -> None:
        fields = {name: value for name, value in ast.iter_fields(node) if name not in _UNUSED_FIELDS}
        if is_definition and isinstance(node, ast.FunctionDef | ast.ClassDef):
            fields["name"] = self._number(self._current.name, node.name)
        if isinstance(node, ast.FunctionDef):
            self._parameters.append(
                (node.name, [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)])
            )
        elif isinstance(node, ast.Call) and (parts := _dotted(node.func)):
            self._keywords.setdefault(parts[-1], set()).update(keyword.arg or "" for keyword in node.keywords)
            called = ".".join([self._current.imports.get(parts[0], ""), *parts[1:]])
            if called.startswith(_LABELLED):
                fields["keywords"] = [keyword for keyword in node.keywords if keyword.arg != "name"]
            elif called == "pyinfra.api.deploy":
                fields["args"] = node.args[1:]
        elif isinstance(node, ast.JoinedStr):  # Some versions of Python add empty parts.
            fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
        elif isinstance(node, ast.Import | ast.ImportFrom):  # Not at the top of its module.
            for full_name in _imported(node, self._current.package).values():
                self._tokens += self._follow(full_name.split("."))
        self._tokens.append(f"({type(node).__name__}")
        for name, value in fields.items():
            if value is not None and value != []:  # A later Python may have more fields, which are then empty.
                self._tokens.append(name)
                self._write(value)
        self._tokens.append(")")

    def _variables(self, scope: ast.AST) -> dict[str, int]:
        """Numbers the names that a function or a comprehension binds, and adds those of the scopes around it."""
        variables = dict(self._scopes[-1]) if self._scopes else {}
        for name in _bound(scope):
            variables.setdefault(name, len(variables))
        return variables

    def _resolve(self, parts: list[str]) -> list[str]:
        """What stands for `a.b.c` in the current module."""
        first, *attributes = parts
        tokens = []
        if self._scopes and first in self._scopes[-1]:
            tokens.append(f"local {self._scopes[-1][first]}")
        # A name that is both may be meant either way, as in a parameter's default.
        if first in self._current.definitions:
            tokens.append(self._number(self._current.name, first))
        elif first in self._current.imports and not tokens:
            return self._follow([*self._current.imports[first].split("."), *attributes])
        elif first in self._current.imports:
            tokens += self._follow([*self._current.imports[first].split("."), *attributes], whole=False)
        elif not tokens or hasattr(builtins, first):
            tokens.append(first)
        return [*tokens, *(f".{attribute}" for attribute in attributes)]

    def _follow(self, parts: list[str], whole: bool = True) -> list[str]:
        """What stands for a full name. A module that is used as a value counts as a `whole`."""
        for length in range(len(parts), 0, -1):
            module_name, inside = ".".join(parts[:length]), parts[length:]
            if not (module := self._module(module_name)):
                continue
            if inside and inside[0] in module.definitions:
                return [self._number(module_name, inside[0]), *(f".{attribute}" for attribute in inside[1:])]
            if inside and inside[0] in module.imports:
                return self._follow([*module.imports[inside[0]].split("."), *inside[1:]])
            if whole:
                return [*inside, *(name + self._number(module_name, name) for name in module.definitions)]
            return []
        return [".".join(parts)]


def _bound(scope: ast.AST) -> Iterator[str]:
    for node in ast.walk(scope):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _file_digests(folder: Path) -> dict[str, str]:
    """For each file's name, a digest of what remains of it without the comments that never reach a node."""
    digests = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not re.search(r"(^|/)(\.|__pycache__)", name):
            text = path.read_bytes().decode(errors="surrogateescape")
            if path.suffix == ".sh":
                text = assets.without_comments(text)
            elif path.suffix == ".j2":
                text = _JINJA_COMMENT.sub(r"\1\2", text)
            digests[name] = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
    return digests
