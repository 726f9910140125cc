"""The `local` provider: nodes are containers on this machine, with placeholder GPUs."""
