"""pyinfra's process: reads a request from `launch`, and prints each node's error."""

from gevent import monkey

monkey.patch_all()  # Before anything imports sockets or subprocesses.

import json  # noqa: E402
import sys  # noqa: E402

from tpi.deploys import plans  # noqa: E402
from tpi.deploys.settings import NodeSettings, Options  # noqa: E402
from tpi.errors import TpiError  # noqa: E402
from tpi.formats.descriptor import Descriptor  # noqa: E402

if __name__ == "__main__":
    request = json.load(sys.stdin)
    clusters = [Descriptor.from_json(cluster) for cluster in request["clusters"]]
    nodes = [
        NodeSettings(clusters[index], clusters[index].node(name), Options(**options))
        for index, name, options in request["nodes"]
    ]
    try:
        print(json.dumps((plans.check if request["check"] else plans.execute)(request["plan"], nodes)))
    except TpiError as error:
        sys.exit(str(error))
