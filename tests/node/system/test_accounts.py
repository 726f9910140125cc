from unittest.mock import Mock

from tpi.formats import layout
from tpi.node.system import accounts, machine_env


def test_a_leavers_jobs_are_canceled_in_slurms_fixed_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "AUTHORIZED_KEYS", tmp_path)
    monkeypatch.setattr("subprocess.run", run := Mock(return_value=Mock(returncode=0)))
    accounts._remove("ada", login=True)
    assert (run.call_args_list[0].args[0][0], run.call_args_list[0].kwargs["env"]) == ("scancel", machine_env.FIXED)
