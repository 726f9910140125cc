"""`tpi.yaml`: what `tpi cluster create` puts in a new stack file when it is not told otherwise."""

from typing import Any

from pydantic import model_validator

from tpi.remote import kubectl
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers.aws import AwsCluster
from tpi.spec.providers.kubernetes import Context, KubernetesCluster, Namespace
from tpi.spec.reading import Model, read_text, validate
from tpi.spec.stack_file import parse_yaml
from tpi.spec.values import FORMAT, Format
from tpi.workspace.folder import Workspace

FILE = "tpi.yaml"


class Settings(Model):
    format: Format = FORMAT
    defaults: dict[str, Any] = {}


class _AwsDefaults(AwsCluster):
    @model_validator(mode="after")
    def _consistent(self) -> "_AwsDefaults":
        return self


class _KubernetesDefaults(KubernetesCluster):
    context: Context = ""
    namespace: Namespace = ""


class _Defaults(ClusterSpec):
    aws: _AwsDefaults | None = None
    kubernetes: _KubernetesDefaults | None = None

    @model_validator(mode="after")
    def _suits_the_provider(self) -> "_Defaults":
        """Not until the command has added the rest."""
        return self

    @model_validator(mode="after")
    def _can_stop(self) -> "_Defaults":
        return self


def read(workspace: Workspace) -> dict[str, Any]:
    path = workspace.root / FILE
    if not path.exists():
        return {}
    source = read_text(path)
    defaults = validate(Settings, parse_yaml(source, path), str(path), source=source).defaults
    validate(
        _Defaults, {"instance_type": "1xH100", **defaults}, str(path), source=source, under=["defaults"], as_stored=True
    )
    return defaults


def in_a_namespace(table: dict[str, Any]) -> dict[str, Any]:
    """A new stack's `kubernetes` table. The file names its place, so that nobody's current context matters later."""
    return table if {"context", "namespace"} <= table.keys() else kubectl.chosen(table.get("context")) | table
