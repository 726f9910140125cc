"""What a cluster has used, and what that costs."""
