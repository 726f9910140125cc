"""Stored formats and messages, defined once for the client and the nodes. This imports only the standard library."""
