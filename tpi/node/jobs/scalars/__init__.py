"""The numbers that a job logs. They are read from its files when someone asks, so they cost the job itself nothing."""
