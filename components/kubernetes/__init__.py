"""The Pulumi resources of the `kubernetes` provider."""
