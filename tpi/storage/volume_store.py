"""A mounted volume, through `tpi.node.rpc.volume_files` at the other end of a connection."""

import base64
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tpi.deploys import revision
from tpi.files import CHUNK, hash_file
from tpi.formats import layout, volume_verbs
from tpi.formats.volume_verbs import DigestsRequest, FilePart, GetRequest, ListRequest, PutRequest, StorageEntry
from tpi.formats.wire import Empty, Reply, Request, Verb
from tpi.node.rpc import volume_files
from tpi.remote.session import Conversation
from tpi.spec import names
from tpi.storage.store import Advance, Changed

Start = Callable[[str, Mapping[str, object]], Conversation]  # Sends a request, given its verb's name.

# Each imports only from those before it.
_SENT = (
    "tpi/errors.py",
    "tpi/files.py",
    "tpi/formats/parsing.py",
    "tpi/formats/pulse.py",
    "tpi/formats/wire.py",
    "tpi/formats/volume_verbs.py",
    "tpi/node/system/pulse.py",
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
sys.modules["tpi.node.system.pulse"].start()
sys.modules["tpi.node.rpc.serving"].serve(module.HANDLERS[sys.argv[3]], "")
"""


def standalone_command(folder: str, verb: str) -> list[str]:
    """The command for root to run on a machine that has the volume at `folder`, and no tpi."""
    sources = json.dumps([(path, revision.runtime()[path]) for path in _SENT])
    packed = base64.b64encode(zlib.compress(sources.encode())).decode()
    return ["python3", "-I", "-S", "-X", "utf8", "-c", _STANDALONE, packed, folder, verb]


class VolumeStore:
    """A `tpi.storage.store.Store`. `root` is where the other end has the volume."""

    def __init__(self, start: Start, root: str, keeps_links: bool = True) -> None:
        self._start, self._root, self.keeps_links = start, root, keeps_links

    def _begin(self, verb: Verb[Request, Reply], request: Request) -> Conversation:
        return self._start(verb.name, request)

    def entries(self, path: str, recursive: bool) -> list[StorageEntry]:
        with self._begin(volume_verbs.LIST, ListRequest(root=self._root, path=path, recursive=recursive)) as stream:
            return stream.read(volume_verbs.ListReply)[0]["entries"]

    def same(self, pairs: list[tuple[Path, StorageEntry]]) -> list[bool]:
        paths = [entry["path"] for _, entry in pairs]
        with self._begin(volume_verbs.DIGESTS, DigestsRequest(root=self._root, paths=paths)) as stream:
            ours = [hash_file(path)[1] for path, _ in pairs]  # While the other end does the same.
            theirs = stream.read(volume_verbs.DigestsReply)[0]["digests"]
        return [one == other for one, other in zip(ours, theirs, strict=True)]

    def put(self, pairs: list[tuple[Path, StorageEntry]], force: bool, advance: Advance) -> None:
        entries = [entry for _, entry in pairs]
        with self._begin(volume_verbs.PUT, PutRequest(root=self._root, entries=entries, force=force)) as stream:
            for (path, entry), offset in zip(pairs, stream.read(volume_verbs.PutOffsets)[0]["offsets"], strict=True):
                if entry["kind"] == "file":
                    with path.open("rb", buffering=0) as file:
                        advance(file.seek(offset))
                        while data := file.read(CHUNK):
                            stream.send({}, data, flush=False)
                            advance(len(data))
                        stream.send(FilePart(version=volume_files.version(os.fstat(file.fileno()))), flush=False)
            stream.flush()
            stream.read(Empty)

    def get(self, ranges: list[tuple[StorageEntry, int]]) -> Iterator[bytes]:
        files = [(entry["path"], offset) for entry, offset in ranges]
        with self._begin(volume_verbs.GET, GetRequest(root=self._root, files=files)) as stream:
            for entry, _ in ranges:
                while (part := stream.read(FilePart))[1]:
                    yield part[1]
                if part[0]["version"] != entry["version"]:
                    raise Changed
                yield b""
