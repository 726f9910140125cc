"""`pulumi-resource-tpi`: the native provider for all that has no Pulumi provider of its own."""
