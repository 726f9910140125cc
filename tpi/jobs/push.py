"""Pushing a job: its settings, a frozen list of its files, and the files that the cluster lacks."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from tpi import text
from tpi.clusters import permissions
from tpi.errors import TpiError, Unreachable
from tpi.files import CHUNK
from tpi.jobs import credential_files, destination, project, snapshot
from tpi.jobs.client import connected
from tpi.jobs.progress import Reporter
from tpi.jobs.submission import UPDATE, Order
from tpi.jobs.walk import Walk, unreadable
from tpi.node.jobs import job_secrets
from tpi.remote import keys, ssh
from tpi.remote.session import Conversation, retrying, start
from tpi.spec.job import JobSpec

SNAPSHOTS = 3  # How often to start over when files change under the push.


def push(
    path: Path,
    cluster_id: str | None = None,
    *,
    overrides: Mapping[str, Any] = {},
    job_id: str | None = None,
    teardown: bool = False,
    confirm: destination.Confirm | None = None,
    reporter: Reporter | None = None,
) -> dict[str, Any]:
    """Queue the job or the sweep in a job file, or in a folder. `overrides` are job keys.

    A `job_id` runs at most once. With `teardown`, the cluster goes once it has no more jobs. A job that has an
    `instance_type` and is given no cluster gets one of its own. `confirm` is asked before anything is made.
    """
    reporter = reporter or Reporter()
    spec, root = project.load(path, reporter)
    pushing = _Push(Order(spec.overridden(overrides), job_id, teardown=teardown), root, reporter)
    return pushing.run(cluster_id, confirm or reporter.note)


def push_temporary(
    spec: JobSpec,
    folder: Path,
    cluster_id: str,
    *,
    job_id: str | None = None,
    held: Mapping[str, job_secrets.File] = {},
    reporter: Reporter | None = None,
) -> dict[str, Any]:
    """Queue a job with the files of a folder that will not last, and so is no place to pull its outputs to.

    `held` are credential files that are kept off this machine's disk. The folder has an empty file for each.
    """
    reporter, root = reporter or Reporter(), folder.resolve()
    try:
        return _Push(Order(spec, job_id), root, reporter, lasts=False, held=held).run(cluster_id, reporter.note)
    finally:
        snapshot.index_file(root).unlink(missing_ok=True)


class _Push:
    def __init__(
        self,
        order: Order,
        root: Path,
        reporter: Reporter,
        *,
        lasts: bool = True,
        held: Mapping[str, job_secrets.File] = {},
    ) -> None:
        self.order, self.root, self.reporter, self._lasts = order, root, reporter, lasts
        self.all_sent, self._held = False, held
        self._said: set[str] = set()

    def run(self, cluster_id: str | None, confirm: destination.Confirm) -> dict[str, Any]:
        try:
            return destination.push_to(
                cluster_id, self.order, lambda cluster: connected(cluster, self.to), confirm, self.reporter
            )
        except Unreachable as error:
            raise self.order.uncertain(error) if self.all_sent else error from None
        finally:
            self.reporter.end()

    def to(self, route: ssh.Route) -> dict[str, Any]:
        for _ in range(SNAPSHOTS):
            reply = retrying(lambda: self._starting_if_need_be(route))
            if "changed" not in reply:
                return reply
            snapshot.index_file(self.root).unlink(missing_ok=True)
        raise TpiError(
            f"These files keep changing during the push: {text.some(reply['changed'])}. "
            "Stop what writes to them, or add them to `ignore`."
        )

    def _starting_if_need_be(self, route: ssh.Route) -> dict[str, Any]:
        try:
            return self._attempt(route)
        except Unreachable as error:
            if self.all_sent:
                raise
            if not destination.start_if_stopped(route.cluster, self.reporter):
                if route.cluster.provider == "ssh" or keys.is_admin(route.cluster):
                    raise
                raise Unreachable(f"{error}\nIt may be stopped. {keys.who_can_start(route.cluster)}") from None
        return self._attempt(route)

    def _attempt(self, route: ssh.Route) -> dict[str, Any]:
        if self.order.request["teardown"] and not self.all_sent:
            permissions.permit_teardown(route, self.order.id)
        with start(route, "push", self.order.request) as session, tempfile.TemporaryFile() as manifest:
            withheld = credential_files.Withheld(self.root, self.order.spec.credential_files, self._held)
            accepted = self._send_manifest(route, session, manifest, withheld)
            upload, lacking = session.receive()

            self.order.remember(route.cluster, self.root if self._lasts else None)
            self.reporter.begin(f"Uploading {text.count(upload['files'], 'file')}", upload["size"])
            manifest.seek(0)
            for number, line in enumerate(manifest):
                if number // 8 < len(lacking) and lacking[number // 8] >> number % 8 & 1:
                    path, _, size, _ = json.loads(line)
                    self._send_file(session, path, size)
            session.flush()
            self.all_sent = True
            reply = session.receive()[0]
            self.reporter.end()
            if changed := reply.get("changed"):
                self.all_sent = False
                manifest.seek(0)
                return {"changed": [json.loads(line)[0] for number, line in enumerate(manifest) if number in changed]}
        return self.order.queued(route.cluster, accepted, upload, withheld.files)

    def _send_manifest(
        self, route: ssh.Route, session: Conversation, manifest: IO[bytes], withheld: credential_files.Withheld
    ) -> dict[str, Any]:
        """List the files while the cluster considers the job, and stop early if it refuses."""
        accepted: dict[str, Any] = {}

        def on_hashed(size: int) -> None:
            self.reporter.advance(size)
            if not accepted and session.has_reply():
                accepted.update(session.receive()[0])

        walk = Walk(self.root, self.order.spec.ignore, self.order.spec.gitignore)
        self.reporter.begin("Reading changed files", None)
        heading = {"mtimes": snapshot.write_manifest(walk, manifest, on_hashed, withheld)}
        self.reporter.end()
        manifest.seek(0)
        while data := manifest.read(CHUNK) + manifest.readline():  # Ahead of the answer, which saves a round trip.
            session.send(heading, data, flush=False)
            heading = {}
        if withheld.files:  # With the manifest's end, an earlier cluster would queue the job without them.
            accepted = accepted or session.receive()[0]
            if not accepted.get("guards_secrets"):
                raise TpiError(
                    f"'{route.cluster.id}' was set up by an earlier tpi, which would keep these files with the job: "
                    f"{credential_files.named(withheld.files)}. Nothing was sent. {UPDATE} Until then, add them to "
                    '`ignore`, or have them kept with `credential_files = ["!*"]`.'
                )
            self._say_once(self.reporter.note, withheld.note())
        session.send({"credential_files": job_secrets.encode(withheld.files)})
        accepted = accepted or session.receive()[0]
        for warning in walk.warnings() + self.order.warnings(route.cluster, accepted):
            self._say_once(self.reporter.warn, warning)
        return accepted

    def _say_once(self, say: Callable[[str], None], message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    def _send_file(self, session: Conversation, path: str, size: int) -> None:
        """The cluster checks the hash, so a file that has changed or gone since the scan is noticed there."""
        try:
            with (
                contextlib.suppress(FileNotFoundError),
                open(f"{self.root}/{path}", "rb", buffering=0) as file,
            ):
                while data := file.read(min(CHUNK, size)):
                    size -= len(data)
                    session.send({"more": True} if size else {}, data, flush=False)
                    self.reporter.advance(len(data))
                    if not size:
                        return
        except OSError as error:
            raise unreadable(error) from None
        session.send({}, flush=False)
