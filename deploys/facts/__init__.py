"""tpi's own pyinfra facts. Each takes one round trip."""
