"""What every node has: tools for working on it, and the state volume's folders."""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets, packages
from tpi.deploys.operations import tracked_apt
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout


@deploy("Base")
def configure(settings: NodeSettings) -> None:
    tracked_apt.packages(name="Install tools", packages=packages.BASE)
    tracked_apt.packages(name="Install the stack's packages", packages=settings.options.packages)
    files.put(
        name="Write the script that prints a job's variables",
        src=assets.script("base/variables.sh", PARTS=layout.VARIABLE_PARTS),
        dest=layout.VARIABLES,
        mode="755",
    )
    files.put(
        name="Set users' umask",
        src=assets.script("base/umask.sh", USERS_GID=layout.USERS_GID, UMASK=f"{layout.USERS_UMASK:03o}"),
        dest=f"{layout.VARIABLE_PARTS}/umask",
        mode="644",
    )
    files.put(
        name="Give shells the same variables",
        src=StringIO(f'eval "$({layout.VARIABLES})"\n'),
        dest="/etc/profile.d/tpi.sh",
        mode="644",
    )
    for folder in (layout.HOMES, layout.JOBS, layout.UPLOADS, layout.RUNTIMES, layout.CLUSTER):
        files.directory(name=f"Make {folder}", path=str(folder), mode="755")
    files.directory(name="Make the folder for keys", path=str(layout.KEYS), mode="700")
