import subprocess

from tests.support.records import grouped
from tpi.deploys import assets, slurm_groups


def by_weight(cluster):
    workers = sorted(cluster.workers, key=lambda node: int(slurm_groups.node_settings(cluster, node)["Weight"]))
    return [node.group for node in workers]


def partitions(cluster, **own):
    return slurm_groups.partitions(cluster, own, lambda name, rest: f"{name} {rest}")[1::2]


def test_nodes_without_gpus_go_first_and_then_the_cheapest():
    cluster = grouped(base="1 x 8xH100", small="1 x 1xL40S", cpu="1 x 64xCPU")
    assert by_weight(cluster) == ["cpu", "small", "base"]
    cluster.prices.update(worker=1, groups={"small": 2, "cpu": 3})
    assert by_weight(cluster) == ["cpu", "base", "small"]


def test_each_partition_has_the_defaults_of_its_own_nodes():
    assert partitions(grouped(base="2 x 8xH100", cpu="1 x 64xCPU", off="0 x 1xL40S")) == [
        "base Nodes=group_base DefMemPerCPU=8192 DefCpuPerGPU=16",
        "cpu Nodes=group_cpu DefMemPerCPU=4096",
    ]


def test_a_lone_groups_partition_is_hidden_and_gives_way_to_the_stacks_own():
    cluster = grouped(base="1 x 8xH100")
    assert partitions(cluster)[0].endswith("Hidden=YES")
    assert partitions(cluster, PartitionName=["base Nodes=ALL"]) == []


def test_a_group_that_goes_leaves_its_partition_until_it_comes_back(tmp_path):
    conf, new, former = (tmp_path / name for name in ("conf", "new", "former"))
    script = "scontrol() { :; }\n" + assets.shell(
        "slurm/replace-conf.sh", NEW=new, CONF=conf, FORMER=former, PREPARE=":"
    )

    def left_by(*groups):
        new.write_text("".join(f"NodeSet=group_{name} Feature=x\nPartitionName={name} Nodes=x\n" for name in groups))
        subprocess.run(["sh", "-ec", script], check=True)
        assert conf.read_text() == new.read_text()
        *lines, comment = former.read_text().splitlines()
        assert comment.startswith("#")
        return [line.split()[0].removeprefix("PartitionName=") for line in lines]

    assert left_by("base", "small", "small-2") == []
    assert left_by("base", "small-2") == ["small"]
    assert left_by("base") == ["small", "small-2"]
    assert left_by("base", "small") == ["small-2"]
