"""Stacks as the backend would give them, for the tests of what storage costs."""

from tests.support.aws.cloud import ACCOUNT, REGION
from tpi.formats import resource_types
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.storage_descriptor import Storage
from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec
from tpi.workspace import applied, stacks

NODES = [Node("c-jumphost", "", 22, "", worker=False), Node("c-0", "", 22, ""), Node("c-1", "", 22, "")]
SITE = {"region": REGION, "account": ACCOUNT}


def storage_stack(name, values, site=None, rates=None):
    spec = validate(StorageSpec, values, name)
    storage = Storage(name, f"u-{name}", spec.provider, spec.type, spec.backing, site or {})
    guard = {"descriptor": storage.to_json(), "applied": applied.to_input(spec), "rates": rates}
    resources = {resource_types.STORAGE_IDENTITY: {"uuid": storage.uuid}, resource_types.STORAGE_GUARD: guard}
    return stacks.Stack(name, True, [{"type": kind, "outputs": outputs} for kind, outputs in resources.items()])


def cluster_stack(name, *attached, **fields):
    descriptor = Descriptor(name, f"u-{name}", "aws", NODES, SITE, **fields).to_json()
    resources = [{"type": resource_types.CLUSTER_CONFIG, "outputs": {"descriptor": descriptor}}]
    for storage in attached:
        mount = Storage(storage, f"u-{storage}", "aws", "shared", "efs").as_mount(False)
        resources.append({"type": resource_types.ATTACHMENT, "outputs": {"cluster": name, "mount": mount}})
    return stacks.Stack(name, True, resources)
