"""The job runtime: `tpi-node`, and what makes virtual environments quick.

Each version has its own folder on the state volume, and is never removed, so a job keeps the one it began with.
"""

import base64
import io
import json
import tarfile

from tpi.deploys import revision
from tpi.deploys.operations import deploy, on_change, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout

_CURRENT = layout.RUNTIMES / "current"
_LAUNCHER = f'#!/bin/sh\nexec /usr/bin/python3 -I -S -X utf8 {_CURRENT}/main.py "$@"\n'
# Compiling is most of the work, and the system has done it already for its own copy, if that is the same.
_UNPACK_SEED = f"""
mkdir -p {layout.SEED.parent} && new=$(mktemp -d {layout.SEED}.XXXXXX) && chmod 755 "$new" &&
for wheel in /usr/share/python-wheels/pip-*.whl /usr/share/python-wheels/setuptools-*.whl; do
  unzip -q "$wheel" -d "$new" || exit
done &&
for name in pip setuptools pkg_resources; do
  same=/usr/lib/python3/dist-packages/$name
  ! diff -rq -x __pycache__ -x '*.exe' $same "$new/$name" >/dev/null 2>&1 || cp -a $same "$new" || exit
done && python3 -m compileall -q -d {layout.SEED} "$new" && rm -rf {layout.SEED} && mv -T "$new" {layout.SEED}"""


def _archive() -> str:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, source in (revision.runtime() | {"version": revision.current()["runtime"]}).items():
            member = tarfile.TarInfo(path)
            member.size = len(source.encode())
            archive.addfile(member, io.BytesIO(source.encode()))
    return base64.b64encode(buffer.getvalue()).decode()


@deploy("Job runtime")
def install(settings: NodeSettings) -> None:
    version = revision.current()["runtime"]
    folder = layout.RUNTIMES / version
    # Nodes may race to do this. Each prepares its own copy, and the first to finish wins.
    unpack = (
        f'new=$(mktemp -d {layout.RUNTIMES}/.new.XXXXXX) && chmod 755 "$new" && base64 -d | tar -xzC "$new" && '
        f'python3 -m compileall -q -d {folder} "$new" && '
        f'{{ mv -T "$new" {folder} || rm -rf "$new"; }} && [ -d {folder} ]'
    )
    unless(f"[ -d {folder} ]", unpack, _archive(), about=f"{folder} was removed")
    link = f"{layout.RUNTIMES}/.link.{settings.node.name}"
    unless(
        f'[ "$(readlink {_CURRENT})" = {version} ]',
        f"ln -sfn {version} {link} && mv -T {link} {_CURRENT}",
        about=f"{_CURRENT} leads to another version",
    )
    put(layout.COMMAND, _LAUNCHER, "755")
    if settings.node.worker:
        on_change(
            "seed",
            ["/etc/os-release"],
            _UNPACK_SEED,
            f"[ -d {layout.SEED} ]",
            about=f"{layout.SEED} is missing or out of date",
        )


@deploy("Descriptor")
def publish(settings: NodeSettings) -> None:
    if settings.is_login:
        put(layout.DESCRIPTOR, json.dumps(settings.cluster.to_json(), indent=1, sort_keys=True) + "\n")
