"""What nodes do differently on each provider. `base` describes the interface, and `registry` finds a provider's."""
