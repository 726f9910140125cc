"""What systemd runs, as root, around the starts of MariaDB and slurmdbd. Each step can be cut off and run again."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import read_or_empty, write_atomic
from tpi.formats import layout
from tpi.node.accounting import DATABASE, NAME, SOCKET, USER, dumps, mariadb
from tpi.node.limits.associations import ROSTER
from tpi.node.slurm import slurmdbd

LACKS_ROSTER = layout.ACCOUNTING / "lacks-roster"  # From when a database is made again, until `restore.finish`.
_TO_LOAD = layout.ACCOUNTING / "to-load.sql.gz"  # A dump, until all of it is in the database.
_VERSIONS = layout.ACCOUNTING / "versions"  # Of the slurmdbd and the MariaDB that last had the database.
_FIRST_QOS = layout.ACCOUNTING / "first-qos"  # The id with which new ones began after the last restore.
_QOS_GAP = 1000  # More than are ever added after a dump. Slurm keeps a bit for each id, so this cannot be large.

# Only a controller can enter a resource through slurmdbd, and limits on GPUs must be there before one starts.
# slurmdbd adds what else its version wants of the table.
_TRACK_GPUS = f"""
    CREATE TABLE IF NOT EXISTS {NAME}.tres_table (
        creation_time bigint unsigned NOT NULL, deleted tinyint DEFAULT 0 NOT NULL, id int NOT NULL AUTO_INCREMENT,
        type tinytext NOT NULL, name tinytext NOT NULL DEFAULT '',
        PRIMARY KEY (id), UNIQUE INDEX udex (type(42), name(42))
    );
    INSERT IGNORE INTO {NAME}.tres_table VALUES (UNIX_TIMESTAMP(), 0, 1001, 'gres', 'gpu')
"""


def begin_anew(dump: Path) -> Path | None:
    """Have the next start make a database from a dump. Gives where the present one is kept. MariaDB must be stopped."""
    (new := _TO_LOAD.with_suffix(".new")).touch(0o600)
    shutil.copyfile(dump, new)
    new.rename(_TO_LOAD)
    return DATABASE.rename(f"{DATABASE}-until-{dumps.stamp()}") if DATABASE.exists() else None


def before_mariadb() -> None:
    """Make a database if there is none, or if a newer Slurm has had it in an upgrade that was undone."""
    layout.ACCOUNTING.mkdir(mode=0o755, exist_ok=True)
    if dumps.listed() and not _TO_LOAD.exists():
        own, last = slurm_version(), read_or_empty(_VERSIONS).partition(" ")[0]
        is_undone = last > own and _label_dumps_since(own, last)
        if (is_undone or not DATABASE.exists()) and (dump := dumps.last_usable(own)):
            begin_anew(dump)
    if not DATABASE.exists():
        if ROSTER.exists():
            LACKS_ROSTER.touch()
        _make_database()
        # One that still runs has lost its tables.
        subprocess.run(["systemctl", "--no-block", "try-restart", "slurmdbd"], check=False)


def _label_dumps_since(own: str, newer: str) -> bool:
    """Name the newer Slurm's dumps as such. Gives whether there is one from before the upgrade."""
    made = dumps.listed()
    if not (before := [dump for dump in made if dumps.version_of(dump) == own]):
        return False
    for dump in made:
        if dump > before[-1] and not dumps.version_of(dump):
            dump.rename(dump.with_name(dump.name.replace(".sql.gz", f"-slurm-{newer}.sql.gz")))
    return True


def is_loaded() -> bool:
    return not _TO_LOAD.exists() and slurmdbd.listens()


def _make_database() -> None:
    new = DATABASE.with_suffix(".new")
    shutil.rmtree(new, ignore_errors=True)
    # slurmdbd could make its own schema, but with newer libraries then fails to connect, and waits five seconds.
    for folder in (new, new / NAME):
        folder.mkdir(mode=0o700)
        shutil.chown(folder, USER, USER)
    flags = [f"--datadir={new}", f"--user={USER}", f"--auth-root-socket-user={USER}"]
    mariadb.run("mariadb-install-db", *flags, "--skip-test-db", "--skip-name-resolve")
    _VERSIONS.unlink(missing_ok=True)
    os.rename(new, DATABASE)


def before_slurmdbd(cluster: str) -> None:
    """Finish a restore, and dump the database before a slurmdbd of another version converts it for good."""
    if _TO_LOAD.exists():
        _load(_TO_LOAD, cluster)
        _TO_LOAD.unlink()
    earlier, versions = read_or_empty(_VERSIONS), _versions()
    if not earlier:
        mariadb.query(_TRACK_GPUS)
    elif earlier != versions:
        dumps.make(label=f"slurm-{earlier.split()[0]}")
        mariadb.run("mariadb-upgrade", "--upgrade-system-tables")
    if earlier != versions:
        write_atomic(_VERSIONS, versions)


def _load(dump: Path, cluster: str) -> None:
    dumps.load(dump)
    # The controller knows its jobs, and their associations and QOS, by their rows' numbers. Those that the dump lacks
    # must not be given out again.
    tables, now = mariadb.query(f"SHOW TABLES FROM {NAME}").split(), int(time.time())
    last_qos = int(mariadb.query(f"SELECT IFNULL(MAX(id), 0) FROM {NAME}.qos_table"))
    first_qos = max(last_qos, int(read_or_empty(_FIRST_QOS) or 0)) + _QOS_GAP
    write_atomic(_FIRST_QOS, str(first_qos))
    for table, first in {f"{cluster}_job_table": now, f"{cluster}_assoc_table": now, "qos_table": first_qos}.items():
        if table in tables:
            mariadb.query(f"ALTER TABLE {NAME}.`{table}` AUTO_INCREMENT = {first}")


def _versions() -> str:
    """As in `24.11 11.8`."""
    return f"{slurm_version()} {_series(mariadb.query('SELECT VERSION()'))}"


def slurm_version() -> str:
    return _series(slurmdbd.sacctmgr("--version").split()[-1])


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def after_slurmdbd(cluster: str) -> None:
    """Wait until slurmdbd answers, and enter the cluster, which can then be given associations."""
    while not slurmdbd.listens():
        if not SOCKET.exists():
            raise TpiError("MariaDB is not running.")
        time.sleep(0.05)
    if not slurmdbd.sacctmgr("list", "cluster", cluster, "format=Cluster").strip():
        slurmdbd.sacctmgr("add", "cluster", cluster)
    _adopt_the_controllers_id(cluster)


def _adopt_the_controllers_id(cluster: str) -> None:
    """From Slurm 24.11 on, a controller that has run without this database has an id, and dies if it gets another."""
    name, _, number = read_or_empty(layout.SLURM_STATE / "clustername").strip().partition("|")
    if name == cluster and number.isdecimal():
        mariadb.query(f"UPDATE {NAME}.cluster_table SET id = {number} WHERE name = '{cluster}'")
