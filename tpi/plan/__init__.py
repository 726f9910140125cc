"""What a change to a workspace would do, for its reviewer, and applying it once it is merged."""
