from tpi.node.hardware.health import unkillable


def test_a_process_that_is_only_ending_is_not_unkillable(tmp_path, monkeypatch):
    def show(pid, flags):
        (thread := tmp_path / f"{pid}/task/{pid}").mkdir(parents=True, exist_ok=True)
        (thread / "stat").write_text(f"{pid} (train) D 1 1 1 0 -1 {flags}")

    show(11, 4), show(12, 4)
    monkeypatch.setattr(unkillable.time, "sleep", lambda _: (show(12, 0), show(13, 4)))
    (found,) = unkillable.check(tmp_path)
    assert found["message"].endswith("cannot be killed (11)")
