"""What nodes do as pods."""
