"""A real Kubernetes of one machine, in namespaces of its own that have no route out."""
