"""The ledger, on a full disk and after a crash."""

from tpi.formats import layout
from tpi.node.slurm import ledger


def test_the_ledger_gets_each_end_once_even_after_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UNWRITTEN", tmp_path / "unwritten")
    monkeypatch.setattr(layout, "LEDGER", tmp_path / "missing/ledger")
    ledger.append(["1", "a", "5", "ada", "COMPLETED", "0:0", "10", "11", "12", "a-0"])
    ledger.write_the_unwritten()
    assert [entry["name"] for entry in ledger.entries("a")] == ["a"]
    layout.LEDGER.parent.mkdir()
    ledger.write_the_unwritten()
    ledger.append(["1", "a", "5", "ada", "NODE_FAIL", "0:0", "10", "11", "19", "a-0"])
    ledger.append(["1", "b", "5", "ada", "FAILED", "1:0", "20", "21", "22", "a-0"])
    assert [(entry["name"], entry["state"]) for entry in ledger.entries()] == [("a", "COMPLETED"), ("b", "FAILED")]
    assert (ledger.recent(), list(layout.UNWRITTEN.iterdir())) == (
        {("1", 10): ("COMPLETED", 11), ("1", 20): ("FAILED", 21)},
        [],
    )


def test_a_torn_line_in_the_ledger_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "LEDGER", tmp_path / "ledger")
    layout.LEDGER.write_text('{"name": "cut sho')
    name = 'x"}\n{"name": "forged'
    ledger.append(["1", name, "5", "ada", "COMPLETED", "0:0", "1", "2", "3", "a-0"])
    assert [(entry["name"], entry["ended"]) for entry in ledger.entries()] == [(name, 3)]
