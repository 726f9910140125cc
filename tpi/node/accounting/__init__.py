"""Slurm's accounting on the login node: slurmdbd, and a MariaDB of tpi's own whose data is on the state volume."""

from pathlib import Path

from tpi.formats import layout

USER = "slurm"  # Runs MariaDB too. Unlike `mysql`, it has one UID on every system.
NAME = "slurm_acct_db"
UNIT = "tpi-mariadb"

DATABASE = layout.ACCOUNTING / "database"
DUMPS = layout.ACCOUNTING / "dumps"
SOCKET = Path(f"/run/{UNIT}/socket")
SERVER_SETTINGS = Path("/etc/tpi/mariadb.cnf")
