"""Running the doctor's checks."""

from concurrent.futures import ThreadPoolExecutor

from tpi.clusters import known
from tpi.doctor import bandwidth, client, cluster
from tpi.doctor.findings import Finding
from tpi.formats.descriptor import Descriptor


def examine(cluster_id: str | None = None, *, deep: bool = False) -> list[Finding]:
    """Check this machine, and one cluster or all that it knows."""
    chosen = [known.by_id(cluster_id)] if cluster_id else None
    findings, clusters = client.examine()
    return findings + examine_clusters(chosen or clusters, deep=deep)


def examine_clusters(clusters: list[Descriptor], *, deep: bool = False) -> list[Finding]:
    """`deep` also measures the bandwidth between idle nodes."""
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(cluster.examine, clusters))
    findings = []
    for examined, (found, idle) in zip(clusters, results, strict=True):
        findings += found
        if deep and idle is not None:
            findings += bandwidth.measure(examined, idle)
    return findings
