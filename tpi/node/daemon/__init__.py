"""Root's service on every node: it meters the time that the node is on, and stops what should not be running."""
