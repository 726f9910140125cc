"""pulumi-kubernetes's plugin, where the engine cannot download it: built from its Go module."""

import importlib.metadata
import os
import subprocess
from pathlib import Path

from tpi.text import Say
from tpi.tools import extras, programs, steps
from tpi.tools.pulumi import KUBERNETES_PLUGIN, KUBERNETES_REVISION, built_kubernetes_plugin

_PACKAGE = "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"
# Its own `main` embeds generated files that the module lacks, and that only other languages need.
_MAIN = """package main

import "%s"

func main() { provider.Serve("kubernetes", "%s", []byte("{}"), nil) }
"""


def ensure(engine: Path, say: Say) -> str:
    """Have the engine download the plugin, or else build it. Gives a few words on where it is."""
    extras.require("kubernetes")
    version = importlib.metadata.version("pulumi-kubernetes")
    plugin = built_kubernetes_plugin()
    if not plugin.exists() and not steps.from_source():
        say(f"Downloading pulumi-kubernetes {version}…")
        command = [str(engine), "plugin", "install", "resource", "kubernetes", version, "--non-interactive"]
        variables = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
        if not subprocess.run(command, env=variables, capture_output=True).returncode:
            return f"{version}, among Pulumi's plugins"

    def build(work: Path) -> None:
        programs.require_go("pulumi-kubernetes", "its release was not fetched")
        say("Building pulumi-kubernetes from its Go module, which takes about ten minutes, once.")
        (work / "main.go").write_text(_MAIN % (_PACKAGE, version))
        programs.build(work, "pulumi-kubernetes", _PACKAGE, KUBERNETES_REVISION, say, own_main=KUBERNETES_PLUGIN)

    programs.install(plugin.parent, build, lambda work, _: build(work))
    return str(plugin)
