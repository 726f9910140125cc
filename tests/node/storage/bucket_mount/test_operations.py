import struct

from tpi.node.storage.bucket_mount import fuse
from tpi.node.storage.bucket_mount.operations import Operations


def test_a_folder_that_is_forgotten_during_its_lookup_still_follows_a_rename(tree, uploader, monkeypatch):
    handlers = Operations(tree, uploader).handlers

    def ask(operation, inode, body):
        reply = handlers[operation](fuse.Request(inode, 0, 0, memoryview(body)))
        return reply and struct.unpack_from("<Q", reply)[0]

    known, lookup = [ask(fuse.MKDIR, fuse.ROOT, bytes(8) + b"tmp\0")], tree.lookup

    def overtaken_lookup(*arguments):
        inode = lookup(*arguments)
        if known:
            ask(fuse.FORGET, known.pop(), struct.pack("<Q", 1))
        return inode

    monkeypatch.setattr(tree, "lookup", overtaken_lookup)
    folder = ask(fuse.LOOKUP, fuse.ROOT, b"tmp\0")
    ask(fuse.RENAME, fuse.ROOT, struct.pack("<Q", fuse.ROOT) + b"tmp\0final\0")
    ask(fuse.MKDIR, folder, bytes(8) + b"inner\0")
    assert (list(tree.entries("")), list(tree.entries("final"))) == (["final/"], ["inner/"])
