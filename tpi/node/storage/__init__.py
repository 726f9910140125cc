"""Buckets on a node: their settings, their mounts and their uploads."""
