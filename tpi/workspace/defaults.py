"""`tpi.yaml`: what `tpi cluster create` puts in a new stack file when it is not told otherwise."""

from tpi.spec.cluster import ClusterDefaults
from tpi.spec.reading import Model, Values, read_text, validate
from tpi.spec.stack_file import parse_yaml
from tpi.spec.values import FORMAT, Format
from tpi.workspace.folder import Workspace

FILE = "tpi.yaml"


class Settings(Model):
    format: Format = FORMAT
    defaults: Values = {}


def read(workspace: Workspace) -> Values:
    path = workspace.root / FILE
    if not path.exists():
        return {}
    source = read_text(path)
    defaults = validate(Settings, parse_yaml(source, path), str(path), source=source).defaults
    validate(
        ClusterDefaults,
        {"instance_type": "1xH100", **defaults},
        str(path),
        source=source,
        under=["defaults"],
        as_stored=True,
    )
    return defaults
