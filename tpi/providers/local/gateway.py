"""Versity's S3 gateway in a bucket's container: how it starts, and how it learns of accounts."""

import dataclasses
import json
from pathlib import Path

from tpi.deploys.mount_units import S3_PORT
from tpi.formats import parsing
from tpi.formats.buckets import Key
from tpi.providers.local.bucket_accounts import Accounts
from tpi.tools import s3_server
from tpi.tools.containers import Engine

HOSTS_PORT = 7070  # Published on the host. Clusters that an earlier tpi configured use it too.

_LAUNCHER, _PROGRAM = Path("/usr/local/bin/versitygw"), Path("/usr/local/lib/versitygw")
_READ_ROOT_KEY = "read -r ROOT_ACCESS_KEY ROOT_SECRET_KEY < /data/keys; export ROOT_ACCESS_KEY ROOT_SECRET_KEY"
_SERVE = "--quiet --health /_health posix buckets"

# The keys are made in the volume, so they are in neither Pulumi's state nor the container's settings.
ENTRY = f"""
umask 077; cd /data; mkdir -p "buckets/$0"
random() {{ od -An -vtx1 -N"$1" /dev/urandom | tr -d ' \\n'; }}
[ -s keys ] || {{ echo "$(random 10) $(random 20)" > keys.new; sync keys.new; mv keys.new keys; }}
{_READ_ROOT_KEY}
exec {_LAUNCHER} --port :{HOSTS_PORT} {_SERVE}
"""
# A container keeps its entry for life, so the flags for accounts are here. The admin API is out of any network's reach.
_LAUNCH = f"""\
#!/bin/sh
mkdir -p /data/accounts
exec {_PROGRAM} --port :{S3_PORT} --iam-dir /data/accounts --iam-cache-disable --admin-port @admin "$@"
"""
_ANSWERS = f"curl --silent --fail --noproxy '*' http://127.0.0.1:{S3_PORT}/_health"
# The gateway refuses a policy that names an unknown account, and fails an account's copies in a bucket with no ACL.
# tpi's own list comes last, so that a write that fails is done again.
_WRITE = f"""
umask 077; mkdir -p /data/accounts; cd /data/accounts
{_READ_ROOT_KEY}
save() {{ read -r line; printf '%s\\n' "$line" > new; sync new; mv new "$1"; }}
send() {{
  method=$1 setting=$2 body=$3; shift 3
  echo "user = $ROOT_ACCESS_KEY:$ROOT_SECRET_KEY" |
    curl --config - --silent --show-error --fail-with-body --noproxy '*' --retry 30 --retry-delay 1 \\
      --retry-connrefused --aws-sigv4 aws:amz:us-east-1:s3 --request $method --data-binary @$body \\
      --header "x-amz-content-sha256: $(sha256sum < $body | cut -c-64)" "$@" \\
      "http://127.0.0.1:{S3_PORT}/$0?$setting=" >&2
}}
save users.json
save policy.json
send DELETE ownershipControls /dev/null
send PUT acl /dev/null --header 'x-amz-acl: private'
if grep -qx null policy.json; then send DELETE policy /dev/null; else send PUT policy policy.json; fi
save tpi.json
"""


class Gateway:
    def __init__(self, engine: Engine, container: str, bucket: str) -> None:
        self._engine, self._container, self._bucket = engine, container, bucket

    def _run(self, script: str, *lines: str) -> str:
        stdin = "".join(f"{line}\n" for line in lines).encode()
        return self._engine.call(
            "exec", "--interactive", self._container, "sh", "-ec", script, self._bucket, stdin=stdin
        )

    def start(self) -> None:
        self._engine.put(self._container, _PROGRAM, s3_server.ensure().read_bytes(), 0o755)
        self._engine.put(self._container, _LAUNCHER, _LAUNCH.encode(), 0o755)
        self._engine.call("start", self._container)

    def _serve_accounts(self) -> None:
        """One that an earlier tpi started knows none, and jobs are using it. So a second serves the same folder."""
        if self._engine.succeeds("exec", self._container, "sh", "-c", _ANSWERS):
            return
        self._run(f"[ -e {_PROGRAM} ] || mv {_LAUNCHER} {_PROGRAM}")
        self._engine.put(self._container, _LAUNCHER, _LAUNCH.encode(), 0o755)
        second = f"umask 077; cd /data; {_READ_ROOT_KEY}; exec {_LAUNCHER} {_SERVE}"
        self._engine.call("exec", "--detach", self._container, "sh", "-ec", second)

    def root_key(self) -> Key:
        key_id, secret = self._run("cat /data/keys").split()
        return {"access_key_id": key_id, "secret_access_key": secret}

    def change_root_key(self) -> None:
        """The entry makes another."""
        self._run("rm -f /data/keys")
        self._engine.call("stop", "-t", "10", self._container)
        self.start()

    def read(self) -> Accounts:
        found = self._run("[ ! -e /data/accounts/tpi.json ] || cat /data/accounts/tpi.json")
        source = f"The list of who has a key to '{self._bucket}'"
        data = parsing.loads(object, found or "{}", source)
        parsing.require(Accounts, data, source)
        return Accounts(**parsing.known_fields(Accounts, data))

    def write(self, accounts: Accounts) -> None:
        self._serve_accounts()
        self._run(
            _WRITE, accounts.users_json(), accounts.policy_json(self._bucket), json.dumps(dataclasses.asdict(accounts))
        )
