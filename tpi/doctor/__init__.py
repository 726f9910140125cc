"""`tpi doctor`: what is wrong with this machine and its clusters, and what to do about each thing."""
