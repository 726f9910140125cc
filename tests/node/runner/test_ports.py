"""Which ports a job gets when those that it lists are taken."""

import contextlib

from tpi.node.runner import ports


def test_no_port_moves_onto_another_that_the_job_lists():
    first = ports.free()
    with contextlib.ExitStack() as held:
        assert ports.claim([first], held) == 0
        assert ports.claim([first, first + 1], held) >= 2
