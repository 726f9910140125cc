"""What things cost, and what has been spent."""
