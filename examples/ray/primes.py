"""Count the primes below a million. Each node of the job sieves one share of the range."""

import math
import socket
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

BELOW = 1_000_000


@ray.remote
def count(start, end):
    is_prime = bytearray([1]) * (end - start)
    for factor in range(2, math.isqrt(end) + 1):
        first = max(factor, -(-start // factor)) * factor - start
        is_prime[first::factor] = bytes(len(is_prime[first::factor]))
    return socket.gethostname(), sum(is_prime)


ray.init()
nodes = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
edges = [max(2, BELOW * share // len(nodes)) for share in range(len(nodes) + 1)]
tasks = [count.options(scheduling_strategy=node).remote(*edges[i : i + 2]) for i, node in enumerate(nodes)]
counts = dict(ray.get(tasks))

assert len(counts) > 1, f"every task ran on {list(counts)}"
assert sum(counts.values()) == 78_498, counts
print(f"{len(counts)} nodes found {sum(counts.values())} primes")
Path("primes.txt").write_text(f"{sum(counts.values())}\n")
