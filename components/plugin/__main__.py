"""`pulumi-resource-tpi`. Every update waits for this to start."""

import gc
import importlib.util
import sys

gc.set_threshold(100_000)

# The protocol's modules need nothing of the SDK around them, which takes longer to import than all the rest.
if sdk := importlib.util.find_spec("pulumi"):
    sys.modules["pulumi"] = importlib.util.module_from_spec(sdk)
    if runtime := importlib.util.find_spec("pulumi.runtime"):
        sys.modules["pulumi.runtime"] = importlib.util.module_from_spec(runtime)

from tpi.components.plugin.server import main  # noqa: E402

del sys.modules["pulumi"], sys.modules["pulumi.runtime"]  # So that whatever does import the SDK gets all of it.
main()
