import pytest

from tpi.doctor import confinement
from tpi.formats.descriptor import Descriptor, Node


@pytest.mark.parametrize(
    ("gpus", "cores", "placeholders", "status", "words"),
    [
        ("yes", "yes", False, "ok", "Only the job that has a GPU can open it. Jobs are held to their cores."),
        ("yes", "no", False, "ok", "Jobs start on their cores, and can leave them."),
        ("no", "no", False, "warning", "Only a variable"),
        ("no", "no", True, "ok", "Only a variable"),
        ("yes", "waiting", False, "warning", "will hold jobs to their cores once"),
    ],
)
def test_the_doctor_says_what_a_worker_cannot_hold_jobs_to(gpus, cores, placeholders, status, words):
    node = Node("a-0", "a", 22, "", gpus=2)
    cluster = Descriptor("a", "", "ssh", [node], placeholder_gpus=placeholders)
    found = confinement.finding(cluster, node, {"gpus": gpus, "cores": cores}, [])
    assert (found.status, words in found.message) == (status, True)


def test_the_doctor_names_those_whose_logins_still_have_gpus():
    node = Node("a-0", "a", 22, "", gpus=2)
    found = confinement.finding(Descriptor("a", "", "ssh", [node]), node, {"gpus": "yes", "cores": "yes"}, ["ada"])
    assert (found.status, "the logins of ada once" in found.message) == ("warning", True)
