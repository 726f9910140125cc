"""Counting a node's traffic."""

from tests.support.client import write_files
from tpi.node.hardware import links


def test_traffic_counts_each_byte_once_and_the_fabric_apart(tmp_path):
    files = {f"net/{name}/statistics/{way}_bytes": "100\n" for name in ("lo", "bond0", "eth0") for way in ("rx", "tx")}
    write_files(tmp_path, files | {"net/eth0/device": "", "net/bonding_masters": ""})
    assert links.Traffic(tmp_path).read() == [100, 100, None, None]
    ports = {"mlx5_0/ports/1/counters/port_rcv_data": "10\n", "rdmap0/ports/1/hw_counters/rx_bytes": "7\n"}
    write_files(tmp_path / "infiniband", ports | {"mlx5_0/ports/1/counters/port_xmit_data": "1\n"})
    assert links.Traffic(tmp_path).read() == [100, 100, 47, 4]
