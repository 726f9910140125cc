"""Errors that are shown to people as they are, without a traceback. Also runs on the nodes."""


class TpiError(Exception):
    """What was asked could not be done. The message names the place, the value and the remedy."""

    exit_status = 1


class BadInput(TpiError):
    """A file or an argument is wrong."""

    exit_status = 2


class NotFound(TpiError):
    """A well-formed name that nothing has."""


class Unreachable(TpiError):
    """A cluster did not answer, or the connection to it dropped. Trying again may work."""


class NoCredentials(TpiError):
    """This person cannot ask a cloud anything."""


class Refused(TpiError):
    """What a cluster is doing, or has, rules a change out. Any other error of a check means that it could not tell."""


class InstanceTypeUnavailable(TpiError):
    """The machines cannot be had, and those of another instance type might. Its text has TRY_ANOTHER_TYPE."""


class PartlyUpdated(TpiError):
    """An update has done all that it could, and so is not to be undone. Its text has REST_IS_UPDATED."""


class StackLocked(TpiError):
    """Another update holds Pulumi's lock on the stack, so nothing was changed."""


class NotYours(TpiError):
    """A job belongs to someone else."""

    owner = ""
    owner_has_left = False


# Errors cross Pulumi's engine as text. By these two sentences, `tpi.workspace.engine` gives them their class back.
TRY_ANOTHER_TYPE = "Choose another instance_type."
REST_IS_UPDATED = "The other nodes are up to date."

MAKE_ROOM = "The disk is full. Make room with `tpi job delete` and `tpi job gc --all`, and try again."


def deletion_protection_error(kind: str, name: str) -> TpiError:
    """The refusal to destroy a stack that has deletion protection."""
    command = f"`tpi {kind} edit {name} --deletion-protection false`, or " if kind != "network" else ""
    return TpiError(
        f"{kind.capitalize()} '{name}' has deletion protection. Turning that off is a step of its own: "
        f"{command}that edit of its file and `pulumi up`."
    )
