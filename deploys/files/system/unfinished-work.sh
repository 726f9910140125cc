## On cgroup v2 there is also a slurmstepd that belongs to no job, and has no number.
pgrep -f '^slurmstepd: \[[0-9]' || true
find "${BUCKETS}"/*/unsent "${BUCKETS}"/*/deleted -type f -print -quit 2>/dev/null || true
