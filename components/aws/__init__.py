"""The Pulumi resources of the `aws` provider."""
