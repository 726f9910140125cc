from concurrent.futures import ThreadPoolExecutor

from tpi.components.plugin.batch import Batcher


def test_calls_that_arrive_together_share_a_run():
    runs = []
    batcher = Batcher(lambda items: runs.append(items) or [item * 2 for item in items], window=1)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(batcher.submit, [1, 2, 3])) == [2, 4, 6]
    assert [sorted(run) for run in runs] == [[1, 2, 3]]


def test_a_failed_run_fails_every_caller():
    batcher = Batcher(lambda items: 1 / 0, window=0.2)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(batcher.submit, item) for item in (1, 2)]
    assert [type(call.exception()) for call in calls] == [ZeroDivisionError] * 2
