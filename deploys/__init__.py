"""Node configuration with pyinfra.

Start with `plans`, which lists the deploys in order. Each concern has a module, such as `slurm` or `users`.

- `files/` has the scripts, units and settings, and `assets` finds them.
- `operations/` and `facts/` have tpi's own, for where pyinfra's will not do.
- `providers/` has what only one provider's nodes need, and `hooks` says how that joins the plans.
- `execution`, `node_host`, `connector`, `recording` and `drift_report` run the deploys, record them, or compare a node
  with them. A new deploy needs no change there.

A deploy gives every operation a `name`, and every file a `mode`. `files.put` and `files.template` replace a file in one
step. Whatever must follow a change to a file goes through `operations.stamped`, and not through pyinfra's `_if`.

pyinfra needs gevent, which breaks gRPC, so it runs in a process of its own: `launch` starts `run`. What other packages
import must not import pyinfra: `apt`, `claim`, `launch`, `mount_units`, `nfs`, `packages`, `revision` and `settings`.
"""
