"""Finding a cluster, and reading how it stands."""
