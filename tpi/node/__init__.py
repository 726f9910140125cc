"""What runs on the nodes: the `tpi-node` command, the node daemon and the job runner. Start reading at `main`.

This package may import only the standard library, `tpi.formats`, `tpi.durations`, `tpi.errors`, `tpi.files` and
`tpi.text`, since only those are copied to the nodes.
"""

# Of the requests and replies between clients and `tpi-node`. Adding a request or a field keeps the number.
PROTOCOL = 1
