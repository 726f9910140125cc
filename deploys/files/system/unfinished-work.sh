## Prints something if the node runs a step of a job, or has changes that their bucket lacks.
pgrep -f '^slurmstepd: \[[0-9]' || true
find "${BUCKETS}"/*/unsent "${BUCKETS}"/*/deleted -type f -print -quit 2>/dev/null || true
