"""A made-up metadata service, STS and S3, and tpi's stand-in before them. Runs in a container with no network."""

import json
import socket
import sys
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tpi.node.providers.aws import metadata

IPV4, IPV6, API = "198.51.100.1", "2001:db8::1", "http://127.0.0.1:9000"  # Addresses that are kept for documentation.
ROLE = "arn:aws:iam::123456789012:role/tpi/u-1/c-node"

_ANSWERS = {
    "/latest/api/token": "instance-token",
    "/latest/meta-data/instance-id": "i-0123",
    "/latest/meta-data/iam/security-credentials/": "c-node",
    "/latest/meta-data/iam/security-credentials/c-node": json.dumps(
        {"AccessKeyId": "INSTANCE", "SecretAccessKey": "secret", "Token": "token"}
    ),
}


class _Handler(BaseHTTPRequestHandler):
    def _reply(self, body):
        self.send_response_only(200 if body else 404)
        self.send_header("Content-Length", str(len(body or "")))
        self.end_headers()
        self.wfile.write((body or "").encode())

    def _signer(self):
        return self.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0]

    def do_GET(self):
        """As S3, it lists one bucket, which has the name of the key that signed the request."""
        if signer := self._signer():
            bucket = f"<Bucket><Name>{signer}</Name><CreationDate>2026-01-01T00:00:00Z</CreationDate></Bucket>"
            self._reply(f"<ListAllMyBucketsResult><Buckets>{bucket}</Buckets></ListAllMyBucketsResult>")
        else:
            self._reply(_ANSWERS.get(self.path))

    do_PUT = do_GET

    def do_POST(self):
        """As STS, it gives a key that has the name of the session."""
        request = dict(urllib.parse.parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        assert (self._signer(), request["RoleArn"]) == ("INSTANCE", ROLE)
        expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
        keys = {"AccessKeyId": request["RoleSessionName"], "SecretAccessKey": "s", "SessionToken": "t"}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"Expiration": expires}).items())
        self._reply(f"<AssumeRoleResponse><Credentials>{fields}</Credentials></AssumeRoleResponse>")


class _OnIpv6(ThreadingHTTPServer):
    address_family = socket.AF_INET6


if __name__ == "__main__":
    for server in (_OnIpv6(("::", 80), _Handler), ThreadingHTTPServer(("127.0.0.1", 9000), _Handler)):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    metadata.serve(socket.create_server(("127.0.0.1", int(sys.argv[1]))), "us-east-1", ROLE)
