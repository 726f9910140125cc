"""The requests that clients make of `tpi-node` over SSH."""
