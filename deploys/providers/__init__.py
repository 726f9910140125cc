"""What nodes need on one provider and not on the others. `tpi.deploys.hooks` says how to add a module here."""
