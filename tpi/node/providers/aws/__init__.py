"""What nodes do on EC2."""
