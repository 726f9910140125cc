"""What a node's kernel offers to jobs."""

from tpi.deploys.facts.checks import Check, yes_or_no


class UserNamespacesRestricted(Check):
    """Whether only the programs that AppArmor names may make a user namespace, as on Ubuntu."""

    def command(self) -> str:
        restricted = "grep -x 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        return yes_or_no(f"{restricted} && command -v apparmor_parser && ! systemd-detect-virt --container")
