"""What every node has: tools for working on it, and the state volume's folders."""

from tpi.deploys import packages
from tpi.deploys.operations import deploy, directory, installed, put
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout

# Slurm's TaskProlog, and also read by shells. Values are never quoted, because Slurm would keep the quotes.
_VARIABLES = f"""\
#!/bin/sh
PATH=/usr/bin:/bin
offer() {{ printenv "$1" >/dev/null || echo "export $1=$2"; }}
for part in {layout.VARIABLE_PARTS}/*; do [ ! -f "$part" ] || . "$part"; done
exit 0
"""
# So that people can share a folder on a volume, where all have one group. Anywhere else, their group is only theirs.
# Slurm gives a job the umask of the shell that submitted it.
_UMASK = f"""\
if [ -z "${{SLURM_SCRIPT_CONTEXT-}}" ] && [ "$(umask)" = 0022 ]; then
  case " $(id -G) " in *" {layout.USERS_GID} "*) echo umask {layout.USERS_UMASK:03o};; esac
fi
"""


@deploy("Base")
def configure(settings: NodeSettings) -> None:
    installed(packages.BASE)
    installed(settings.options.packages)
    put(layout.VARIABLES, _VARIABLES, "755")
    put(layout.VARIABLE_PARTS / "umask", _UMASK)
    put("/etc/profile.d/tpi.sh", f'eval "$({layout.VARIABLES})"\n')
    for folder in (layout.HOMES, layout.JOBS, layout.UPLOADS, layout.RUNTIMES, layout.CLUSTER):
        directory(folder, "755")
    directory(layout.KEYS, "700")
