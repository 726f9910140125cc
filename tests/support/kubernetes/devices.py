"""Stands in for the device plugins of GPUs and RDMA: the real kubelet and runtime put its files into a pod.

/dev/fuse is the real one.
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

GPUS = 6
DRIVER = "580.0.1"
SOCKETS = "/var/lib/kubelet/device-plugins"
# Where NVIDIA's runtime puts a program, a library and a socket.
FILES = {
    "/usr/bin/nvidia-smi": f"#!/bin/sh\necho {DRIVER}\n",
    f"/usr/lib/x86_64-linux-gnu/libcuda.so.{DRIVER}": "the machine's library\n",
    "/run/nvidia-persistenced/socket": "the machine's socket\n",
}


def main(folder):
    sys.path.insert(0, str(Path(__file__).parent))
    api, services = grpc.protos_and_services("deviceplugin.proto")
    for path, content in FILES.items():
        (file := folder / Path(path).name).write_text(content)
        file.chmod(0o755)

    def device(inside, outside="/dev/null"):
        return api.DeviceFile(container_path=inside, host_path=outside, permissions="rw")

    def gpus(ids):
        mounts = [api.Mount(container_path=p, host_path=str(folder / Path(p).name), read_only=True) for p in FILES]
        return api.Grant(mounts=mounts, devices=[device(f"/dev/nvidia{number}") for number in ids])

    class Plugin(services.DevicePluginServicer):
        def __init__(self, count, grant):
            self.count, self.grant = count, grant

        def GetDevicePluginOptions(self, request, context):
            return api.Empty()

        def ListAndWatch(self, request, context):
            yield api.Devices(devices=[api.Device(id=str(n), health="Healthy") for n in range(self.count)])
            threading.Event().wait()

        def Allocate(self, request, context):
            return api.Grants(containers=[self.grant(each.ids) for each in request.containers])

    offered = {
        "nvidia.com/gpu": Plugin(GPUS, gpus),
        "rdma/ib": Plugin(8, lambda _: api.Grant(devices=[device("/dev/infiniband/uverbs0")])),
        "example.com/fuse": Plugin(16, lambda _: api.Grant(devices=[device("/dev/fuse", "/dev/fuse")])),
    }
    while not os.path.exists(f"{SOCKETS}/kubelet.sock"):
        time.sleep(0.2)
    kubelet, servers = services.RegistrationStub(grpc.insecure_channel(f"unix://{SOCKETS}/kubelet.sock")), []
    for number, (resource, plugin) in enumerate(offered.items()):
        servers.append(server := grpc.server(ThreadPoolExecutor(4)))
        services.add_DevicePluginServicer_to_server(plugin, server)
        server.add_insecure_port(f"unix://{SOCKETS}/{number}.sock")
        server.start()
        kubelet.Register(api.RegisterRequest(version="v1beta1", endpoint=f"{number}.sock", resource_name=resource))
    threading.Event().wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
