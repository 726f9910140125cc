"""A service that says which replica answered. The first replica checks that the other nodes' answer too."""

import http.server
import json
import os
import socket
import threading
import time
import urllib.request

PORT, NODES = int(os.environ["PORT"]), os.environ["TPI_NODES"].split(",")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"replica": int(os.environ["TPI_REPLICA"]), "node": socket.gethostname()}).encode())


def replica_on(node):
    while True:
        try:
            with urllib.request.urlopen(f"http://{node}:{PORT}", timeout=5) as reply:
                return json.load(reply)["replica"]
        except OSError:
            time.sleep(0.5)


def check():
    print(f"{len(set(map(replica_on, NODES)))} replicas answer")


server = http.server.ThreadingHTTPServer(("", PORT), Handler)
if os.environ["TPI_REPLICA"] == "0":
    threading.Thread(target=check, daemon=True).start()
server.serve_forever()
