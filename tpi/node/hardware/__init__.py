"""A node's GPUs and network, and whether they are fit for jobs."""
