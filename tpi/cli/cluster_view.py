"""Clusters and nodes, as people read them."""

from typing import Any

from tpi import text
from tpi.cli import terminal
from tpi.formats.providers import traits_of
from tpi.jobs import descriptions
from tpi.node.backup.status import trouble

Cluster = dict[str, Any]


def _shape(cluster: Cluster) -> str | None:
    if not cluster["instance_type"]:
        return None
    fake = cluster["placeholder_gpus"] and not cluster["instance_type"].endswith("CPU")
    return f"{cluster['workers']} x {cluster['instance_type']}{' (placeholder GPUs)' if fake else ''}"


def _price(cluster: Cluster) -> str:
    price = cluster["price_per_hour"]
    return "unknown" if price is None else f"about ${price:,.2f}/h" if price else "free"


def _backup(backup: dict[str, Any]) -> list[str]:
    when = f"every {text.duration(backup['every'])}" if backup["every"] else "when asked"
    lines = [f"to {backup['bucket']}, {when}"]
    if "last" in backup:
        lines.append(f"the last is from {descriptions.local_time(backup['last'])}" if backup["last"] else "none yet")
        if found := trouble(backup):
            lines.append(f"the latest {found}" if backup["error"] else f"the next {found}")
        if backup["running"]:
            lines.append("one is under way")
    return lines


def slurm_state(node: dict[str, Any]) -> str:
    slurm = node.get("slurm")
    if not slurm:
        return ""
    state = "asleep" if slurm["asleep"] else "waking" if slurm["waking"] else slurm["state"]
    return str(state) + (f" ({slurm['reason']})" if slurm["reason"] else "")


def _found(node: dict[str, Any]) -> str:
    """What was discovered of a real machine."""
    if not (hardware := node.get("hardware")) or not node["worker"]:
        return ""
    parts = [node["address"], text.count(node["cpus"], "CPU"), text.size(node["memory_mb"] << 20)]
    parts += [f"{node['gpus']} x {hardware.get('gpu_name') or node['gpu_model']}"] * bool(node["gpus"])
    parts += [f"{port['port']} ({port['link']}, {port['state'].lower()})" for port in hardware.get("rdma") or ()]
    return ", ".join(parts + [f"{hardware.get('efa')} x EFA"] * bool(hardware.get("efa")))


def _invitation(cluster: Cluster) -> str | None:
    from tpi.remote.keys import fingerprint

    if not cluster["nodes"] or "host_key" not in (login := cluster["nodes"][0]):
        return None
    if traits_of(cluster["provider"]).ephemeral_nodes and login["address"] == login["name"]:
        return "takes this workspace and a kubeconfig, or `kubernetes.expose`"
    host = f"[{login['address']}]" if ":" in login["address"] else login["address"]
    return f"tpi cluster connect USER@{host}:{login['port']} --host-key {fingerprint(login['host_key'])}"


def show(cluster: Cluster, json: bool) -> None:
    if json:
        terminal.show_json(cluster)
        return
    width = max((len(node["name"]) for node in cluster["nodes"]), default=0)
    nodes = ([f"{n['name']:<{width}}", n["status"], slurm_state(n), _found(n)] for n in cluster["nodes"])
    terminal.show_fields(
        {
            "Cluster": terminal.titled(cluster),
            "Status": cluster["status"],
            "Because": cluster["reason"] and cluster["reason"].split("\n"),
            "Provider": cluster["provider"],
            "Workers": _shape(cluster),
            "Cost": _price(cluster),
            "Still billing": cluster["still_billing"],
            "Budget": (budget := cluster["budget"])
            and text.dollars(budget["dollars"]) + " a month" * (budget["period"] == "month"),
            "Idle stop": cluster["idle_stop"] and text.duration(cluster["idle_stop"]),
            "Stops at": descriptions.local_time(cluster["stops_at"]),
            "Teardown": cluster["teardown_after"]
            and f"after {text.some(cluster['teardown_after'])}, and all other jobs",
            "Archive": cluster["archive"],
            "Backup": cluster["backup"] and _backup(cluster["backup"]),
            "Protected": {True: "yes", False: "no", None: None}[cluster["deletion_protection"]],
            "Users": ", ".join(cluster["users"]),
            "Storage": [
                (each["mount"] or each["id"]) + " (read-only)" * each["read_only"] for each in cluster["storage"]
            ],
            "Nodes": ["  ".join(filter(None, cells)) for cells in nodes],
            "To join": _invitation(cluster) if cluster["users"] else None,
            "Job": cluster.get("job"),
            "File": cluster["stack_file"],
        }
    )


def show_list(clusters: list[Cluster], json: bool, *, instances: bool = False) -> None:
    if json:
        terminal.show_json(clusters)
        return
    if instances:
        nodes = (
            (n["name"], c["id"], n["status"], n.get("address"), slurm_state(n)) for c in clusters for n in c["nodes"]
        )
        terminal.show_table(("NODE", "CLUSTER", "STATUS", "ADDRESS", "SLURM"), nodes)
    else:
        rows = ((c["id"], c["status"], c["provider"], _shape(c), _price(c), c["name"]) for c in clusters)
        terminal.show_table(("ID", "STATUS", "PROVIDER", "WORKERS", "COST", "NAME"), rows)
    terminal.warn_of(clusters)


def show_homes(homes: list[dict[str, Any]]) -> None:
    from tpi.jobs.archived_homes import name_left_out

    rows = (
        (
            *(home[key] for key in ("cluster", "user")),
            descriptions.local_time(home["archived"]),
            text.size(home["size"]),
            home["file"],
            name_left_out(home["left_out"], 3),
        )
        for home in homes
    )
    terminal.show_table(("CLUSTER", "USER", "ARCHIVED", "SIZE", "FILE", "LEFT OUT"), rows)
    terminal.say("`tpi storage cp FILE .` fetches one. `--json` has all that was left out.")
