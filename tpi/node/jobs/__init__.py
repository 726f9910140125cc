"""Jobs' records on the state volume: their state, their files and their upkeep."""
