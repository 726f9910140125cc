#!/bin/sh
## A node that is back before Slurm misses it loses only the jobs whose script it ran. The others would wait for it,
## and one that ended meanwhile would hold it for minutes.
[ "$(systemctl show --value --property=ActiveEnterTimestampMonotonic slurmd)" = 0 ] || exit 0
timeout 8 squeue --noheader --all --nodelist="$1" --states=R,CG --format='%t %B' | grep -qvxF "R $1" || exit 0
reason=$(sinfo --noheader --nodes="$1" --format=%E | sed -n '/^none$/!p;q')
scontrol update NodeName="$1" State=DOWN Reason="${reason:-it restarted}"
