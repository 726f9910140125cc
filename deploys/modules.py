"""Lmod's `module` in every shell and job, and the folder for the team's modulefiles."""

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import SCRIPTS
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.spec.names import OPERATOR_USER

_LMOD, _FUNCTIONS = "/usr/share/lmod/lmod", f"{SCRIPTS}/modules.sh"


@deploy("Modules")
def configure(settings: NodeSettings) -> None:
    files.put(
        name="Define `module`", src=assets.script("modules/functions.sh", LMOD=_LMOD), dest=_FUNCTIONS, mode="644"
    )
    files.put(
        name="Give it to shells and jobs",
        src=assets.script("modules/variables.sh", LMOD=_LMOD, MODULES=layout.MODULES, FUNCTIONS=_FUNCTIONS),
        dest=f"{layout.VARIABLE_PARTS}/modules",
        mode="644",
    )
    if settings.is_login:
        # Whoever could write here could run code as everyone who uses `module`.
        files.directory(name="Make the modulefiles' folder", path=str(layout.MODULES), user=OPERATOR_USER, mode="755")
