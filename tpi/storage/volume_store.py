"""A mounted volume, through `node.volume` at the other end of a connection."""

import base64
import json
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from tpi.deploys import revision
from tpi.files import CHUNK, hash_file
from tpi.formats import layout
from tpi.formats.wire import Message
from tpi.node.rpc import volume_files
from tpi.remote.session import Conversation
from tpi.spec import names
from tpi.storage.store import Advance, Changed, Entry

Start = Callable[[str, Message], Conversation]

# Each imports only from those before it.
_SENT = (
    "tpi/errors.py",
    "tpi/files.py",
    "tpi/formats/parsing.py",
    "tpi/formats/wire.py",
    "tpi/formats/volume_verbs.py",
    "tpi/node/rpc/serving.py",
    "tpi/node/rpc/volume_files.py",
)
# It serves as the operator's user, not as root, since the volume's users can leave symlinks in it.
_STANDALONE = f"""
import base64, json, os, sys, types, zlib
for name in ("tpi", "tpi.formats", "tpi.node", "tpi.node.rpc"):
    sys.modules[name] = types.ModuleType(name)
for path, source in json.loads(zlib.decompress(base64.b64decode(sys.argv[1]))):
    name = path[:-3].replace("/", ".")
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
os.chdir(sys.argv[2])
os.setgroups([]); os.setgid({layout.USERS_GID}); os.setuid({names.uid_of(names.OPERATOR_USER)}); os.umask(2)
sys.modules["tpi.node.rpc.serving"].serve(module.HANDLERS[sys.argv[3]], "")
"""


def standalone_command(folder: str, verb: str) -> list[str]:
    """For root to run on a machine that has the volume at `folder`, and no tpi."""
    sources = json.dumps([(path, revision.runtime()[path]) for path in _SENT])
    packed = base64.b64encode(zlib.compress(sources.encode())).decode()
    return ["python3", "-I", "-S", "-X", "utf8", "-c", _STANDALONE, packed, folder, verb]


class VolumeStore:
    def __init__(self, start: Start, root: str, keeps_links: bool = True) -> None:
        self._start, self._root, self.keeps_links = start, root, keeps_links

    def _open(self, verb: str, **request: object) -> Conversation:
        return self._start(f"volume-{verb}", {"root": self._root, **request})

    def entries(self, path: str, recursive: bool) -> list[Entry]:
        with self._open("list", path=path, recursive=recursive) as stream:
            return list(stream.receive()[0]["entries"])

    def same(self, pairs: list[tuple[Path, Entry]]) -> list[bool]:
        with self._open("digests", paths=[entry["path"] for _, entry in pairs]) as stream:
            ours = [hash_file(path)[1] for path, _ in pairs]  # While the other end does the same.
            return [mine == theirs for mine, theirs in zip(ours, stream.receive()[0]["digests"], strict=True)]

    def put(self, pairs: list[tuple[Path, Entry]], force: bool, advance: Advance) -> None:
        with self._open("put", entries=[entry for _, entry in pairs], force=force) as stream:
            for (path, entry), offset in zip(pairs, stream.receive()[0]["offsets"], strict=True):
                if entry["kind"] == "file":
                    with path.open("rb", buffering=0) as file:
                        advance(file.seek(offset))
                        while data := file.read(CHUNK):
                            stream.send({}, data, flush=False)
                            advance(len(data))
                        stream.send({"version": volume_files.version(os.fstat(file.fileno()))}, flush=False)
            stream.flush()
            stream.receive()

    def get(self, ranges: list[tuple[Entry, int]]) -> Iterator[bytes]:
        with self._open("get", files=[[entry["path"], offset] for entry, offset in ranges]) as stream:
            for entry, _ in ranges:
                while (part := stream.receive())[1]:
                    yield part[1]
                if part[0]["version"] != entry["version"]:
                    raise Changed
                yield b""
