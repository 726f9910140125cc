"""Packages that tpi can take off a machine again."""

from collections.abc import Sequence

from pyinfra import host
from pyinfra.api import operation

from tpi.deploys import apt, assets
from tpi.deploys.facts.checks import PackagesInstalled
from tpi.deploys.operations.commands import Repair, Repairs


@operation()
def packages(packages: Sequence[str], unstarted: Sequence[str] = ()) -> Repairs:
    """Install packages, and note on the node all that this adds.

    pyinfra's `apt.packages` keeps no such note, without which a machine that is given back would keep tpi's packages or
    lose its owner's. It also fails while another has apt's lock, and may upgrade or remove what is there.

    + packages: their names
    + unstarted: those of them whose service of the same name has no settings yet, and so must not start
    """
    if packages and not host.get_fact(PackagesInstalled, packages=packages):
        is_there = apt.are_installed(["$name"])
        explain = f"for name in {' '.join(packages)}; do {is_there} || echo the package $name was removed; done"
        install = apt.install(packages)
        if new := [name for name in unstarted if not host.get_fact(PackagesInstalled, packages=[name])]:
            install = assets.shell("apt/unstarted.sh", INSTALL=install, SERVICES=" ".join(new))
        yield Repair(install, "a package was removed", explain)
