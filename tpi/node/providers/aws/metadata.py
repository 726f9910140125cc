"""EC2's metadata service, as all but root see it. The firewall sends their requests here.

The instance's own keys could take the controller's role, so each user gets a session of the nodes' role under their
own name instead. IAM refuses that session the controller's role, and everything once the user has been removed.
"""

import grp
import json
import logging
import pwd
import re
import secrets
import socket
import struct
import subprocess
import threading
import time
import urllib.error
from datetime import datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tpi.errors import TpiError
from tpi.files import read_or_empty
from tpi.formats import layout
from tpi.node.providers.aws import ec2, imds
from tpi.node.system.firewall import NFT

log = logging.getLogger(__name__)

SESSION_PREFIX = "user."  # An instance's own session has its id for a name.
TABLE, RULES = "inet tpi-metadata", "/etc/tpi/metadata.nft"

_RENEWED_WITH = 1500  # Seconds left. Clients ask again from 900.
_SO_ORIGINAL_DST, _ESTABLISHED = 80, "01"
_TOKEN, _LIFE = "X-aws-ec2-metadata-token", "X-aws-ec2-metadata-token-ttl-seconds"
_KEYS = re.compile(r"meta-data/iam/security-credentials(?:/([\w+=,.@-]*))?", re.ASCII)
# No escapes and no dots alone, with which another path could be spelled.
_PASSED_ON = re.compile(r"(?!.*credentials)(meta-data|dynamic|user-data)(/[\w:-][\w:.-]*)*/?", re.ASCII | re.IGNORECASE)


def _users() -> list[str]:
    return next((group.gr_mem for group in grp.getgrall() if group.gr_name == layout.USERS_GROUP), [])


class Sessions:
    """Each user's own session of the nodes' role."""

    def __init__(self, region: str, role: str) -> None:
        self.role_name, self._region, self._role = role.rpartition("/")[2], region, role
        self._keys: dict[str, ec2.Keys] = {}

    def _seconds_left(self, user: str) -> float:
        keys = self._keys.get(user)
        return datetime.fromisoformat(keys["Expiration"]).timestamp() - time.time() if keys else 0

    def renew(self, user: str) -> None:
        self._keys[user] = ec2.assume_role(self._region, RoleArn=self._role, RoleSessionName=SESSION_PREFIX + user)

    def credentials(self, user: str) -> dict[str, str]:
        """A user's keys, in the form of the metadata service."""
        if self._seconds_left(user) <= 0:
            self.renew(user)
        keys = self._keys[user]
        expires = datetime.fromisoformat(keys["Expiration"])
        return {
            "Code": "Success",
            "Type": "AWS-HMAC",
            "AccessKeyId": keys["AccessKeyId"],
            "SecretAccessKey": keys["SecretAccessKey"],
            "Token": keys["SessionToken"],
            "Expiration": f"{expires:%Y-%m-%dT%H:%M:%SZ}",
        }

    def keep_fresh(self) -> None:
        """Renew sessions ahead of any request, since boto3 waits only a second for an answer."""
        while True:
            try:
                for user in _users():
                    if self._seconds_left(user) < _RENEWED_WITH:
                        self.renew(user)
            except (TpiError, OSError) as error:
                log.warning("Cannot renew the users' sessions: %s", error)
            time.sleep(10)


def _as_in_proc(address: bytes, port: int) -> str:
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", address)) + f":{port:04X}"


def _peer_uid(connection: socket.socket) -> int | None:
    """Whose socket is at the other end, as the kernel knows it outside any user namespace."""
    host, port = connection.getpeername()
    wanted_port, wanted_host = struct.unpack("!2xH4s8x", connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
    mapped = bytes(10) + b"\xff\xff"  # Java speaks IPv4 through sockets of IPv6.
    for table, prefix in 3 * [("tcp", b""), ("tcp6", mapped)]:  # A table that changes as it is read can skip a row.
        ends = [_as_in_proc(prefix + socket.inet_aton(host), port), _as_in_proc(prefix + wanted_host, wanted_port)]
        for row in map(str.split, read_or_empty(f"/proc/net/{table}").splitlines()):
            if row[1:4] == [*ends, _ESTABLISHED]:
                return int(row[7])
    return None


def _user_with_uid(uid: int | None) -> str | None:
    """The cluster's user who has this UID, also as a subordinate one, as a rootless container's processes may."""
    names = [account.pw_name for account in pwd.getpwall() if account.pw_uid == uid]
    for name, first, count in re.findall(r"^([^:\n]+):(\d+):(\d+)$", read_or_empty("/etc/subuid"), re.MULTILINE):
        if not names and uid is not None and 0 <= uid - int(first) < int(count):
            names.append(name)
    return names[0] if names and names[0] in _users() else None


class _Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, sessions: Sessions) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.sessions, self.token = listener, sessions, secrets.token_urlsafe()


class _Handler(BaseHTTPRequestHandler):
    """IMDSv2 only, so that a job's web server cannot be led to fetch its user's keys."""

    server: _Server
    timeout = 10

    def do_PUT(self) -> None:
        life = self.headers.get(_LIFE, "")
        if self.path != "/latest/api/token" or not life.isdecimal() or "X-Forwarded-For" in self.headers:
            self._reply(HTTPStatus.FORBIDDEN)
        else:
            self._reply(HTTPStatus.OK, self.server.token, {_LIFE: life})

    def do_GET(self) -> None:
        if self.headers.get(_TOKEN) != self.server.token:
            self._reply(HTTPStatus.UNAUTHORIZED)
            return
        try:
            answer = self._answer(self.path.removeprefix("/").partition("/")[2])  # After the version.
        except urllib.error.HTTPError as error:
            self._reply(error.code)
        except (OSError, UnicodeError, TpiError) as error:
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        else:
            self._reply(HTTPStatus.NOT_FOUND if answer is None else HTTPStatus.OK, answer or "")

    def _answer(self, path: str) -> str | None:
        if _PASSED_ON.fullmatch(path):
            return imds.get(path)
        if (asked := _KEYS.fullmatch(path)) and (user := _user_with_uid(_peer_uid(self.connection))):
            return json.dumps(self.server.sessions.credentials(user)) if asked[1] else self.server.sessions.role_name
        return None

    def _reply(self, status: int, body: str = "", headers: dict[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(body.encode())), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


def serve(listener: socket.socket, region: str, role: str) -> None:
    sessions = Sessions(region, role)
    threading.Thread(target=sessions.keep_fresh, daemon=True).start()
    _Server(listener, sessions).serve_forever()


def await_sessions(region: str, role: str) -> None:
    """Raises unless IAM grants them within a minute. A change to a role takes some seconds to spread."""
    deadline = time.monotonic() + 60
    while True:
        try:
            Sessions(region, role).renew("tpi")
            return
        except TpiError as error:
            if time.monotonic() > deadline:
                raise TpiError(f"This node cannot get its users their keys to AWS. {error}") from None
        time.sleep(3)


def _keep_the_rules() -> None:
    """Load the firewall's rules again whenever they have gone: `nft flush ruleset` removes everyone's tables."""
    while True:
        if subprocess.run([NFT, "list", "table", TABLE], capture_output=True).returncode:
            subprocess.run([NFT, "--file", RULES], check=False)
        time.sleep(2)


def main(action: str, region: str, role: str) -> None:
    """`tpi-node metadata`: serve, or wait until IAM would let it."""
    if action == "serve":
        threading.Thread(target=_keep_the_rules, daemon=True).start()
        serve(socket.socket(fileno=3), region, role)  # From systemd, which holds it open across a restart.
    else:
        await_sessions(region, role)
