"""What nodes do differently on each provider."""
