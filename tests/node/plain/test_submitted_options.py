import signal

import pytest

from tpi.node.plain.submitted_options import OwnSignal, appends, before_the_command, directives, own_signal

SCRIPT = "#!/bin/bash\n# A note.\n\n#SBATCH -N2 --signal=B:USR1@90  # For Lightning.\n"


@pytest.mark.parametrize(
    ("script", "line", "wanted"),
    [
        (SCRIPT, "sbatch job.sh", OwnSignal(signal.SIGUSR1, True, 90)),
        (SCRIPT, "sbatch --signal sigusr2 ./job.sh", OwnSignal(signal.SIGUSR2, False, 60)),
        ("#SBATCH --signal='R:15@0'", "", OwnSignal(signal.SIGTERM, False, 0)),
        ("echo\n#SBATCH --signal=USR1", "", None),
        ("##SBATCH --signal=USR1", "", None),
        ("", "sbatch job.sh --signal=KILL", None),
        ("", "sbatch --wrap timeout --signal=KILL 5 train", None),
        ("#SBATCH --signal=999", "", None),
        ("#SBATCH --signal=_IGN", "", None),
    ],
)
def test_only_slurms_own_option_names_the_signal(script, line, wanted):
    assert own_signal(directives(script) + before_the_command(line, "/home/ada/job.sh")) == wanted


@pytest.mark.parametrize(
    ("option", "conf", "wanted"),
    [
        ("", "", False),
        ("", "JobFileAppend=0", False),
        ("", "jobfileappend=1", True),
        ("--open-mode=truncate", "JobFileAppend=1", False),
        ("--open-mode append", "", True),
    ],
)
def test_the_clusters_setting_says_whether_a_job_appends_unless_the_job_does(option, conf, wanted):
    assert appends(option.split(), f"ClusterName=a\n{conf}\n") == wanted
