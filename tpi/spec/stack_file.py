"""Stack files, read and edited with their comments kept."""

import io
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError

from tpi.errors import BadInput
from tpi.files import write_atomic
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import MAX_DEPTH, M, Model, Values, read_text, require_bounded, require_short, too_deep, validate
from tpi.spec.storage import StorageSpec
from tpi.text import suggest

CLUSTER, STORAGE, NETWORK = KINDS = "tpi:cluster", "tpi:storage", "tpi:network"

Spec = ClusterSpec | StorageSpec | NetworkSpec

MODELS: dict[str, type[Model]] = {CLUSTER: ClusterSpec, STORAGE: StorageSpec, NETWORK: NetworkSpec}

_SETTINGS = {key for model in MODELS.values() for key in model.model_fields}


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.max_depth = MAX_DEPTH + 2
    yaml.width = 4096  # Public keys stay on one line.
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def overlaid(table: Values, values: Values) -> Values:
    """A provider's table keeps the keys that `values` does not give. A key for which that has None is dropped."""
    both = [key for key, value in values.items() if isinstance(value, dict) and isinstance(table.get(key), dict)]
    merged = {**table, **values, **{key: {**table[key], **values[key]} for key in both}}
    return {key: value for key, value in merged.items() if value is not None or key not in values}


def parse_yaml(source: str, path: Path) -> Values:
    """The file's top-level table."""
    require_short(source, path)
    try:
        data = _yaml().load(source)
    except (RecursionError, MaxDepthExceededError):
        raise too_deep(path) from None
    # ruamel.yaml lets the errors of its constructors through, as for a date such as 2026-13-45 or a bad tag.
    except (YAMLError, OverflowError, ValueError, LookupError, TypeError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(problem) else ""
        hint += " The file has no-break spaces: replace them with plain ones." if "\u00a0" in source else ""
        raise BadInput(f"{path}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {problem}.{hint}") from None
    require_bounded(data, path)
    if data is not None and not isinstance(data, dict):
        raise BadInput(f"{path}: expected a table of keys and values.")
    return CommentedMap() if data is None else data


def kind_of(data: Values, place: str) -> str:
    """Which of KINDS a stack file's top-level table holds."""
    # Pulumi passes over what it does not know up here, so a `deletion_protection` would be off without a word.
    for key in map(str, data):
        if key.startswith("\u00a0"):
            raise BadInput(f"{place}: {key.strip()}: indented with no-break spaces. Replace them with plain ones.")
        if key in _SETTINGS or key in KINDS:
            under = "`config`" if key in KINDS else f"{' or '.join(KINDS)}, in `config`"
            raise BadInput(f"{place}: {key}: has no effect here. Indent it, so that it is under {under}.")
    config = data.get("config")
    keys = list(config) if isinstance(config, dict) else []
    ours = [key for key in map(str, keys) if key.lower().startswith("tpi") or ":" not in key]
    for key in ours:
        if key not in KINDS:
            raise BadInput(
                f"{place}: config.{key}: unknown key.{suggest(key, KINDS)} "
                f"Settings go under {' or '.join(KINDS)}, indented one step further."
            )
    if len(ours) != 1:
        raise BadInput(f"{place}: `config` must hold exactly one of: {', '.join(KINDS)}.")
    return ours[0]


def parse_spec(source: str, place: Path, *, as_stored: bool = False) -> Spec:
    data = parse_yaml(source, place)
    kind = kind_of(data, str(place))
    spec = validate(MODELS[kind], data["config"][kind], str(place), source=source, under=[kind], as_stored=as_stored)
    assert isinstance(spec, Spec)
    return spec


class YamlFile:
    """A file that need not exist yet. Edit `data`, and then save."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._original = path.read_bytes() if path.exists() else None
        self.source = read_text(path) if path.exists() else ""
        self.data = parse_yaml(self.source, path)

    def save(self) -> None:
        if self.data == parse_yaml(self.source, self.path):
            return
        buffer = io.StringIO()
        _yaml().dump(self.data, buffer)
        self.source = buffer.getvalue()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(self.path, self.source)

    def revert(self) -> None:
        """Put back the bytes that were first read."""
        if self._original is not None:
            write_atomic(self.path, self._original)


class StackFile(YamlFile):
    """`stacks/Pulumi.<id>.yaml`."""

    def _read(self, kind: str, model: type[M], as_stored: bool = False) -> M:
        if (found := kind_of(self.data, str(self.path))) != kind:
            raise BadInput(f"{self.path} describes {found}, not {kind}.")
        return validate(
            model, self.data["config"][kind], str(self.path), source=self.source, under=[kind], as_stored=as_stored
        )

    def cluster(self, *, as_stored: bool = False) -> ClusterSpec:
        return self._read(CLUSTER, ClusterSpec, as_stored)

    def storage(self) -> StorageSpec:
        return self._read(STORAGE, StorageSpec)

    def network(self) -> NetworkSpec:
        return self._read(NETWORK, NetworkSpec)

    def has(self, kind: str) -> bool:
        return isinstance(config := self.data.get("config"), dict) and kind in config

    def table(self, kind: str) -> Values:
        """The values as written, unchecked."""
        table = self.data["config"][kind] if self.has(kind) else None
        return table if isinstance(table, dict) else {}

    def update(self, kind: str, values: Values) -> None:
        """Set these keys in memory, remove those that are None, and leave the others alone."""
        table = self.table(kind) or CommentedMap()
        for key, value in values.items():
            if value is None:
                table.pop(key, None)
            elif table.get(key) != value:
                table[key] = value
        if not isinstance(self.data.get("config"), dict):
            self.data["config"] = CommentedMap()
        self.data["config"][kind] = table
