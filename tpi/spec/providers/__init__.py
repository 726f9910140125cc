"""Each provider's own keys in a stack file."""
