import pytest

from tpi.providers.aws import amis


@pytest.mark.parametrize(
    ("name", "system"),
    [
        ("Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20260110", "ubuntu 24.04"),
        ("Deep Learning Base OSS Nvidia Driver GPU AMI (Amazon Linux 2023) 20260110", "amazon linux"),
        ("ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20260101", "ubuntu 22.04"),
        ("ubuntu/images/hvm-ssd-gp3/ubuntu-plucky-25.04-amd64-server-20260101", "ubuntu 25.04"),
        ("lab_ubuntu2404_cuda", "ubuntu 24.04"),
        ("debian-13-amd64-20260112-2355", "debian 13"),
        ("lab-debian-20260112", None),
        ("ubuntu-22.04-upgraded-to-noble", None),
        ("training-v7", None),
    ],
)
def test_a_name_tells_its_system_or_nothing(name, system):
    assert amis.system_of(name) == system
