"""The Pulumi resources of the `local` provider."""
