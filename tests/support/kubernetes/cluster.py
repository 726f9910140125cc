"""Starting and ending it, and doing to it what its administrator would."""

import contextlib
import hashlib
import io
import json
import os
import secrets
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.client import TPI, until, write_files
from tests.support.kubernetes import devices, parts
from tests.support.processes import Process, run
from tpi import paths
from tpi.providers.kubernetes import image
from tpi.tools import kubernetes_plugin, pulumi
from tpi.tools.containers import Engine

ADDRESS, CONTEXT, NAMESPACE = "10.244.0.1", "lab's cluster", "ml"
IMAGE, NOT_A_NODE = "localhost/tpi-test-pod:1", "localhost/pause:1"

_CONTAINERD = f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{NOT_A_NODE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/run/tools/usr/lib/cni", conf_dir = "/run/here/cni"}}
"""
_BRIDGE = {
    "type": "bridge",
    "bridge": "cni0",
    "isDefaultGateway": True,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24", "gateway": ADDRESS}]]},
}
# It keeps answers, and that there is none, as a real cluster's does, though for 3 seconds and not 30.
_COREFILE = f""". {{
  bind {ADDRESS}
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig /run/here/super-admin.conf kubernetes-super-admin@kubernetes
    ttl 3
  }}
  cache 3
}}
"""


def _settings(tools, cgroup):
    version = (
        run(tools / "bin/kubelet", "--version").out.split()[1].partition("-")[0]
    )  # Or kubeadm looks the latest up.
    kubeadm = [
        {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": ADDRESS},
            "nodeRegistration": {"name": "machine", "criSocket": "unix:///run/containerd/containerd.sock"},
        },
        {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": version,
            "certificatesDir": "/run/here/pki",
            "encryptionAlgorithm": "ECDSA-P256",
        },
    ]
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "/run/here/pki/ca.crt"}},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{cgroup}",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/run/flex",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
    return {
        "containerd.toml": _CONTAINERD,
        "cni/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}),
        "Corefile": _COREFILE,
        "kubeadm.json": "\n---\n".join(
            json.dumps({"apiVersion": "kubeadm.k8s.io/v1beta4", **each}) for each in kubeadm
        ),
        "kubelet.json": json.dumps(kubelet),
    }


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _pause_image(tools):
    layer = _tar({"pause": (tools / "usr/bin/catatonit").read_bytes()})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/pause", "-P"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [NOT_A_NODE], "Layers": ["layer.tar"]}]
    texts = {"manifest.json": manifest, "config.json": config}
    return _tar({name: json.dumps(value).encode() for name, value in texts.items()} | {"layer.tar": layer})


@contextlib.contextmanager
def _cgroup():
    name, root = f"tpi-test-{secrets.token_hex(4)}", Path("/sys/fs/cgroup")
    trees = [root] if (root / "cgroup.controllers").exists() else {tree.resolve() for tree in root.iterdir()}
    for tree in trees:
        (tree / name).mkdir()
        for file in ("cpuset.cpus", "cpuset.mems") if tree.name == "cpuset" else ():
            (tree / name / file).write_text((tree / file).read_text())
    try:
        yield name
    finally:
        find = ["find", *(tree / name for tree in trees), "-depth", "-type", "d", "-delete"]
        until(lambda: run(*find, status=None) and not any((t / name).exists() for t in trees))


class Kubernetes:
    """Its API, pods and ports can be reached only by commands that begin with `inside`."""

    def __init__(self, tools, folder, pid):
        self.tools, self.folder, self._pid = tools, folder, pid
        self.inside = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def kubectl(self, *arguments, stdin="", check=True):
        """As the administrator."""
        command = [*self.inside, self.tools / "bin/kubectl", f"--kubeconfig={self.folder}/super-admin.conf"]
        command += [f"--cache-dir={self.folder}/cache", f"--namespace={NAMESPACE}", *arguments]
        done = run(*command, input=stdin.encode(), status=0 if check else None)
        return done.out if check else done.text

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def names(self, kinds, *arguments):
        return sorted(self.kubectl("get", kinds, "--output=name", *arguments).split())

    def apply(self, item, *arguments):
        self.kubectl("apply", "--filename=-", *arguments, stdin=json.dumps(item))

    def runtime(self, *arguments, **options):
        ctr = ["nsenter", f"--mount=/proc/{self._pid}/ns/mnt", "/run/tools/usr/bin/ctr", "--namespace=k8s.io"]
        run(*ctr, *arguments, **options)

    def kill(self, pod):
        """With no warning, as its machine's crash would."""
        container = self.get("pod", pod)["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        self.runtime("tasks", "kill", "--signal=KILL", container)

    def account(self, name, role=None, namespace=NAMESPACE):
        """The variables of someone who has only this Role, which is by default the one that tpi prints."""
        role, where = role or json.loads(run(TPI, "kubernetes", "role").out), f"--namespace={namespace}"
        self.apply(role | {"metadata": {"name": name}}, where)
        self.kubectl("create", "serviceaccount", name, where)
        self.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={namespace}:{name}", where)
        server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(self.folder / "pki/ca.crt")}
        token = self.kubectl("create", "token", name, "--duration=12h", where).strip()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": "lab", "user": name, "namespace": namespace}}],
        }
        write_files(self.folder, {f"{name}.kubeconfig": json.dumps(config)})
        return {
            "KUBECONFIG": str(self.folder / f"{name}.kubeconfig"),
            "KUBECACHEDIR": str(self.folder / "cache"),
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
        }

    def _furnish(self):
        def logs():
            return "".join(f"{log.name}: {log.read_text()[-1500:]}\n" for log in self.folder.glob("log/*"))

        try:
            until((self.folder / "started").exists, within=180)
        except AssertionError:
            raise AssertionError(logs()) from None
        self.runtime("images", "import", "-", input=_pause_image(self.tools))
        with Process([Engine.default().program, "save", IMAGE], stdout=subprocess.PIPE) as saved:
            self.runtime("images", "import", "-", stdin=saved.stdout)
        self.kubectl("create", "namespace", NAMESPACE)
        for name, more in {"shared": {"allowVolumeExpansion": True}, "fixed": {}}.items():
            kind = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/host-path"}
            self.apply(kind | {"metadata": {"name": name}} | more)
        offers = r"--output=jsonpath={.spec.taints}{.status.allocatable.nvidia\.com/gpu}"
        until(lambda: self.kubectl("get", "node", "machine", offers, check=False) == str(devices.GPUS), within=120)


@contextlib.contextmanager
def running():
    tools = parts.install()
    kubernetes_plugin.ensure(pulumi.require(), print)
    image.build(IMAGE, print)
    with tempfile.TemporaryDirectory(dir=paths.cache()) as name, _cgroup() as cgroup:
        folder = write_files(Path(name), _settings(tools, cgroup) | {"log/init": "", "bin/.keep": ""})
        (folder / "bin/kubectl").symlink_to(tools / "bin/kubectl")
        apart = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        command = [
            "setpriv",
            "--pdeathsig=KILL",
            *apart,
            "sh",
            Path(__file__).with_name("init.sh"),
            tools,
            sys.executable,
        ]
        with (
            (folder / "log/init").open("w") as log,
            subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
        ):
            try:
                (kubernetes := Kubernetes(tools, folder, process.pid))._furnish()
                yield kubernetes
            finally:
                process.kill()
