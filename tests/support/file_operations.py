"""A seeded run of ordinary file operations, each done to a plain folder and to one that is under test."""

import os
import random
import shutil
import time

NAMES = ("a", "b.pt", "c d", "данные", "50%+x?#")
SIZES = (0, 10, 10, 3000, 3000, 200_000, 200_000, 2 << 20, 9 << 20)  # The last is uploaded in parts.


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def differences(found, expected):
    return {
        name: (len(found[name]) if name in found else None, len(expected[name]) if name in expected else None)
        for name in found.keys() | expected.keys()
        if found.get(name) != expected.get(name)
    }


def _write(path, mode, data, offset=0):
    with path.open(mode) as file:
        if offset:
            file.seek(offset)
        file.write(data)


def _save(path, data):
    (temporary := path.with_name("tmp")).write_bytes(data)
    temporary.replace(path)


def _save_folder(path, data, pause):
    (temporary := path.with_name("tmp-folder")).mkdir()
    for shard in NAMES[:3]:
        (temporary / shard).write_bytes(data + shard.encode())
    time.sleep(pause)
    shutil.rmtree(path, ignore_errors=True)
    temporary.rename(path)


def _meanwhile(path, data, pause, act):
    """Does something to a file while it is open."""
    with path.open("a+b", buffering=0) as file:
        time.sleep(pause)
        file.write(data)
        act()
        file.write(b"more")
        file.seek(0)
        return file.read()


class Run:
    def __init__(self, seed, plain, tested):
        self._random, self._plain, self._tested = random.Random(seed), plain, tested
        self.history = []

    def _path(self):
        """Most often one that exists."""
        existing = sorted(path.relative_to(self._plain) for path in self._plain.rglob("*"))
        if existing and self._random.random() < 0.6:
            return str(self._random.choice(existing))
        folders = [path for path in existing if (self._plain / path).is_dir() and len(path.parts) < 3]
        return os.path.join(self._random.choice(["", *folders]), self._random.choice(NAMES))

    def step(self):
        """Pauses of several lengths put the next step before, during and after an upload."""
        one, other, choose = self._path(), self._path(), self._random.choice
        data, offset, pause = self._random.randbytes(choose(SIZES)), choose(SIZES[:-1]), choose((0, 0, 0.01, 0.03, 0.1))
        operations = {
            "write": lambda top: _write(top / one, "wb", data),
            "append": lambda top: _write(top / one, "ab", data),
            "patch": lambda top: _write(top / one, "r+b", data[:5000], offset),
            "truncate": lambda top: os.truncate(top / one, offset),
            "save": lambda top: _save(top / one, data),
            "save folder": lambda top: _save_folder(top / one, data, pause * (top == self._tested)),
            "rename": lambda top: os.rename(top / one, top / other),
            "rename while open": lambda top: _meanwhile(
                top / one, data, pause, lambda: os.rename(top / one, top / other)
            ),
            "remove while open": lambda top: _meanwhile(top / one, data, pause, (top / one).unlink),
            "copy": lambda top: bool(shutil.copy2(top / one, top / other)),
            "remove": lambda top: os.unlink(top / one),
            "remove tree": lambda top: shutil.rmtree(top / one),
            "mkdir": lambda top: os.mkdir(top / one),
            "rmdir": lambda top: os.rmdir(top / one),
            "read": lambda top: (top / one).read_bytes(),
            "list": lambda top: {p.name: p.is_dir() or p.stat().st_size for p in (top / one).parent.iterdir()},
        }
        name = choose([*operations, "rename", "rename", "save"])
        self.history.append((name, one, other, len(data)))
        outcomes = []
        for top in (self._plain, self._tested):
            try:
                outcomes.append(operations[name](top))
            except OSError as error:
                outcomes.append((type(error), error.errno))
        is_same = outcomes[0] == outcomes[1]
        assert is_same, f"{[repr(each)[:300] for each in outcomes]} after {self.history[-12:]}"
        time.sleep(pause)
