"""Finding a cluster, and reading its state. Nothing here runs Pulumi."""
