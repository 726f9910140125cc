"""`tpi setup`: everything that provisioning needs, once."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tpi.providers.local import containers, image
from tpi.remote import kubectl
from tpi.tools import kubernetes_plugin, pulumi, s3_server, steps, system


def setup(say: steps.Say, *, local: bool = True, kubernetes: bool = False) -> dict[str, str]:
    """What was found or installed. Without `local`, no container engine, node image or S3 server."""
    found = {}
    with ThreadPoolExecutor(1) as background:
        engine = background.submit(pulumi.ensure, say)  # The longest step, so it starts first.
        if not shutil.which("ssh"):
            system.install(["openssh-client"], say, "Install OpenSSH's client, and run `tpi setup` again.")
        if local:
            if containers.available() is None:
                system.install(system.PODMAN, say, containers.MISSING)
            runtime = containers.Engine.default()
            runtime.check_supported()
            found = {"containers": runtime.program, "image": image.ensure(runtime, say)}
            found["s3_server"] = str(s3_server.ensure(say))
        if kubernetes:
            found["kubectl"] = shutil.which("kubectl") or kubectl.MISSING
            found["kubernetes_plugin"] = kubernetes_plugin.ensure(engine.result(), say)
        return {"pulumi": str(engine.result()), **found}
