"""pyinfra's process: reads a `launch.Request`, and prints how it went on each node."""

from gevent import monkey

monkey.patch_all()  # Before anything imports sockets or subprocesses.

import json  # noqa: E402
import logging  # noqa: E402
import sys  # noqa: E402

from tpi.deploys import execution  # noqa: E402
from tpi.deploys.launch import Request  # noqa: E402
from tpi.deploys.settings import NodeSettings, Options  # noqa: E402
from tpi.errors import TpiError  # noqa: E402
from tpi.formats import parsing  # noqa: E402
from tpi.formats.descriptor import Descriptor  # noqa: E402


def main() -> None:
    # Standard error is the message that `launch` raises, so nothing is logged there.
    logging.getLogger("tpi").addHandler(logging.NullHandler())
    logging.getLogger("pyinfra").setLevel(logging.CRITICAL)
    request = parsing.loads(Request, sys.stdin.read(), "The request to pyinfra")
    clusters = [Descriptor.from_json(cluster) for cluster in request["clusters"]]
    nodes = [
        NodeSettings(clusters[index], clusters[index].node(name), Options(**parsing.known_fields(Options, options)))
        for index, name, options in request["nodes"]
    ]
    if request["check"]:
        print(json.dumps(execution.check(request["plan"], nodes)))
    else:
        print(json.dumps(execution.execute(request["plan"], nodes)))


if __name__ == "__main__":
    try:
        main()
    except TpiError as error:
        sys.exit(str(error))
