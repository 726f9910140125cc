"""Integrate for pi. Each rank sums its own strips, so the total is right only with all of them."""

import math
from pathlib import Path

from mpi4py import MPI

STRIPS = 100_000
world = MPI.COMM_WORLD

middles = ((strip + 0.5) / STRIPS for strip in range(world.rank, STRIPS, world.size))
pi = world.allreduce(sum(4 / (1 + x * x) for x in middles) / STRIPS)
nodes = set(world.allgather(MPI.Get_processor_name()))

assert abs(pi - math.pi) < 1e-9, pi
assert len(nodes) > 1, f"every rank is on {nodes}"
if world.rank == 0:
    print(f"{world.size} ranks on {len(nodes)} nodes found {pi:.8f}")
    Path("pi.txt").write_text(f"{pi:.8f}\n")
