"""Which entries of a node's journal go in a bundle."""

import json

from tpi.doctor.bundle import journal


def entry(second, message, writer, unit="slurmctld.service", transport="syslog", pid="50"):
    fields = {"MESSAGE": message, "SYSLOG_IDENTIFIER": writer, "_SYSTEMD_UNIT": unit, "_TRANSPORT": transport}
    return json.dumps({"__CURSOR": str(second), "__REALTIME_TIMESTAMP": f"{second}000000", "_PID": pid, **fields})


def messages(*lines):
    return [line.partition("]: ")[2] for line in journal.render(lines).splitlines()]


def test_an_entry_is_kept_for_who_wrote_it():
    assert messages(
        entry(1, "Slurm's", "slurmctld"),
        entry(2, "COMMAND=record-end", "sudo"),
        entry(3, "a job's", "ada", "slurmd.service"),
        entry(4, "a job's output", "python", "slurmd.service", "stdout"),
        entry(5, "a mount's", "state", "tpi-mount-state.service", "stdout"),
        entry(6, "systemd's", "systemd", "init.scope", "journal", pid="1"),
        entry(7, "tpi's", "tpi-node", "session-1.scope"),
    ) == ["Slurm's", "a mount's", "systemd's", "tpi's"]


def test_queries_are_merged_past_a_cut_line_and_odd_messages():
    first, second = entry(1, list(b"a\x1b\xffb"), "tpi-node"), entry(2, None, "tpi-node")
    assert messages(second[20:], second, first, second) == ["a \ufffdb", "(a message of over 4 KiB)"]
