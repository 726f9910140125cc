from tpi.node.slurm import nodes


def test_a_drained_node_keeps_its_reason_after_it_has_been_silent(monkeypatch):
    reason = "tpi:missed an update : Not responding"
    shown = {
        "sinfo": f"a|drained|{reason}",
        "scontrol": f"NodeName=a CPUTot=1 NodeAddr=a Port=1 State=IDLE+DRAIN Weight=1 Reason={reason} [root@1]",
    }
    monkeypatch.setattr(nodes.slurm, "call", lambda program, *_, **__: shown[program])
    assert nodes.states()["a"]["reason"] == nodes.details()["a"].reason == "tpi:missed an update"
