"""A user's home and a node's disk for tpi's own uv, micromamba and Pythons, and a mirror on loopback."""

import contextlib
import functools
import http.server
import os
import threading
from pathlib import Path
from typing import NamedTuple

import pip

from tpi.formats import layout
from tpi.node.environments import programs
from tpi.node.hardware import local_disk
from tpi.node.system import machine_env


class Mirror(NamedTuple):
    url: str
    folder: Path
    requests: list[str]
    statuses: dict[str, int]  # What to answer for a path, in place of its file.


@contextlib.contextmanager
def mirror(folder):
    requests, statuses = [], {}

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            requests.append(self.path)
            return self.send_error(statuses[self.path]) if self.path in statuses else super().send_head()

        def log_message(self, *_):
            pass

    folder.mkdir(exist_ok=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Mirror(f"http://127.0.0.1:{server.server_port}", folder, requests, statuses)
        finally:
            server.shutdown()


def new_node(folder, monkeypatch, *, has_programs=True):
    """Gives the home. The programs are the developer's own, so they are fetched once for all runs."""
    home = folder / "home"
    (home / programs.IN_HOME).mkdir(parents=True)
    for program in (programs.uv(), programs.micromamba()) if has_programs else ():
        (home / programs.IN_HOME / program.parent.name).symlink_to(program.parent)
    for name in ("disk", "seed"):
        (folder / name).mkdir()
    (folder / "seed/pip").symlink_to(Path(pip.__file__).parent)
    monkeypatch.setattr(programs, "home", lambda: home)
    monkeypatch.setattr(local_disk, "local", lambda: folder / "disk")
    monkeypatch.setattr(layout, "SEED", folder / "seed")
    monkeypatch.setattr(machine_env, "variables", dict)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "CONDA", "MAMBA", "XDG_"))]:
        monkeypatch.delenv(name)
    return home
