"""Teams, which are Slurm's accounts of the same names."""

import logging

from tpi import text
from tpi.errors import BadInput
from tpi.formats.descriptor import Descriptor, Scheduling
from tpi.formats.job_record import Plan
from tpi.node import slurm

log = logging.getLogger(__name__)

NO_TEAM = "root"  # The account of those who are in no team. Each of them counts as a team with one share.


def of(scheduling: Scheduling, user: str) -> list[str]:
    return sorted(name for name, team in scheduling.get("teams", {}).items() if user in team["members"])


def default(scheduling: Scheduling, user: str) -> str | None:
    return scheduling.get("default_teams", {}).get(user)


def _chosen(cluster: Descriptor, user: str, named: str | None) -> str | None:
    """The team that a job counts for. Raises BadInput if it names one that its owner is not in."""
    own = of(cluster.scheduling, user)
    if named and named not in own:
        advice = f"Choose {' or '.join(own)}." if own else "You are in none, so remove this key."
        raise BadInput(f"team = {text.printable(named)}: you are in no such team on cluster '{cluster.id}'. {advice}")
    return named or default(cluster.scheduling, user)


def apply_limit(cluster: Descriptor, user: str, named: str | None, plan: Plan, gpus: int) -> None:
    """Refuse a plan beyond its team's limit, and fit its range of nodes to that. `gpus` are those of one node."""
    team, (least, most) = _chosen(cluster, user, named), plan["nodes"]
    if team and gpus and (limit := cluster.scheduling["teams"][team].get("gpus")) is not None:
        if gpus * least > limit:
            others = " or `team`" if len(of(cluster.scheduling, user)) > 1 else ""
            raise BadInput(
                f"The job takes {text.count(gpus * least, 'GPU')}, and the limit of your team '{team}' on cluster "
                f"'{cluster.id}' is {limit}. Set `gpus`{others}."
            )
        plan["nodes"] = [least, min(most, limit // gpus)]


def of_job(slurm_id: str) -> str | None:
    """None too if Slurm no longer knows."""
    try:
        shown = slurm.call("squeue", "--noheader", "--states=all", f"--jobs={slurm_id}", "--format=%a", timeout=4)
    except slurm.SlurmError as error:  # The job's end must reach the ledger all the same.
        log.warning("The team of Slurm's job %s is not known: %s", slurm_id, error)
        return None
    return from_account(shown.partition("\n")[0])


def from_account(account: str) -> str | None:
    """A job that is older than the cluster's database has no account."""
    return None if account in (NO_TEAM, "", "(null)") else account
