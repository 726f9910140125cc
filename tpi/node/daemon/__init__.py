"""The node daemon: root's service on every node. Its unit is `tpi-steward`, and `service` lists its duties."""
