"""A job's Python environment: making it, reusing what an earlier job installed, and recording what it has."""
