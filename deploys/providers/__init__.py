"""What nodes need on one provider and not on the others."""
