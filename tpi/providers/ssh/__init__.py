"""The `ssh` provider: nodes are Debian or Ubuntu machines that a team already has."""
