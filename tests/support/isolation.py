"""A pytest plugin, by which a test that fails neither fails nor hangs another."""

import pytest

from tests.support import processes

_FAILED = pytest.StashKey[str]()  # On a test that has failed, and on its file: the test's name.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A command gets half of its test's time, so that it is what the failure names."""
    marker = item.get_closest_marker("timeout")
    processes.limit = float(marker.args[0] if marker else item.config.getini("timeout")) / 2
    if item.get_closest_marker("in_order") and (earlier := item.parent.stash.get(_FAILED, None)):
        pytest.skip(f"it continues from {earlier}, which failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        item.stash[_FAILED] = item.parent.stash[_FAILED] = item.name
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """After a failure every fixture ends, shared clusters too, and the next test that needs one gets a new one."""
    failed = True
    try:
        result = yield
        failed = _FAILED in item.stash
        return result
    finally:
        if failed:
            item.session._setupstate.teardown_exact(None)  # As pytest does after the last test.


@pytest.fixture(autouse=True)
def _no_command_outlives_its_test():
    earlier = len(processes.started)
    yield
    processes.end_since(earlier)
