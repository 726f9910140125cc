"""The Pulumi resources of the `ssh` provider."""
