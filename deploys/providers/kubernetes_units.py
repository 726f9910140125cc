"""What a pod's systemd units and its template must agree on. Unlike the deploys, this does not import pyinfra."""

PARKED_WITHIN = 870  # As it stops, a pod moves what it has yet to upload to the state volume.
