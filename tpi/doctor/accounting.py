"""Whether a cluster's accounting answers, and is dumped."""

from tpi.doctor.findings import FAILED, OK, WARNING, Finding
from tpi.errors import TpiError
from tpi.formats.accounting import STATUS
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Empty, NotUnderstood
from tpi.jobs.descriptions import local_time
from tpi.remote import session, ssh

_CHECK = "accounting"


def finding(cluster: Descriptor, route: ssh.Route) -> Finding:
    name, as_root = cluster.id, f"tpi ssh {cluster.login.name} -- sudo"
    try:
        status = session.ask(route, STATUS, Empty())
    except NotUnderstood:
        return Finding(name, _CHECK, WARNING, "It has no accounting yet.", "Have an operator run `pulumi up`.")
    except TpiError as error:
        return Finding(name, _CHECK, FAILED, str(error), f"See `tpi cluster info {name}`.")
    last = f"The last dump is from {local_time(status['last_dump'])}." if status["last_dump"] else "It has no dump yet."
    if status["problem"]:
        remedy = f"`{as_root} systemctl restart tpi-mariadb slurmdbd`. `journalctl` has the logs of both."
        return Finding(name, _CHECK, FAILED, f"{status['problem'].rstrip('.')}. Jobs run on. {last}", remedy)
    if status["overdue"]:
        remedy = f"`{as_root} tpi-node 1 accounting dump` tries now, and says what fails."
        return Finding(name, _CHECK, WARNING, f"The daily dump is overdue. {last}", remedy)
    return Finding(name, _CHECK, OK, f"The accounting answers. {last}")
