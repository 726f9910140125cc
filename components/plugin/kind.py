"""What a type of resource has to implement."""

import abc
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tpi.providers.discovery import Found

from tpi.errors import TpiError

Values = dict[str, Any]


def plain(value: Any) -> Any:
    """Pulumi carries every number as a float, and keeps no order of keys."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class PartlyDone(TpiError):
    """Fails an update whose new inputs hold all the same. The engine tries it again at the next."""


class Kind(abc.ABC):
    """`state` is the inputs and the outputs together. A preview never calls `create`, `update` or `delete`.

    No edit replaces a resource: a change is made in place, or `check` refuses it.
    """

    replaceable = False  # By `pulumi up --replace`. Most creates adopt what is there, which the delete would then take.
    ignored: frozenset[str] = frozenset()  # Inputs that matter only to `create`.
    # Outputs to record when an update fails halfway, so that the next is not skipped if the edit has been undone.
    after_failure: Values = {}

    def check(self, old: Values, new: Values) -> None:
        """Raise TpiError to refuse an edit. `old` is empty for a new resource; values in `new` may be UNKNOWN."""

    @abc.abstractmethod
    def create(self, inputs: Values) -> tuple[str, Values]:
        """The resource's id and its outputs."""

    def adopt(self, inputs: Values, found: "Found") -> tuple[str, Values]:
        """In place of `create`, for a stack that is up and has lost its state. It starts and removes nothing."""
        return self.create(inputs)

    def foresee_new(self, inputs: Values) -> Values:
        """The outputs that a preview can know of a new resource."""
        return {}

    def unfinished(self, state: Values) -> bool:
        """Whether it needs an update even though its inputs are the same."""
        return False

    def foresee(self, state: Values, inputs: Values) -> Values:
        """The outputs that an update would change, as far as a preview can tell."""
        return {}

    def update(self, state: Values, inputs: Values) -> Values:
        """The outputs that changed."""
        return {}

    def exists(self, state: Values) -> bool:
        """Asked by a refresh."""
        return True

    def refresh(self, state: Values) -> Values:
        """The outputs that differ from what was recorded, of one that exists."""
        return {}

    def delete(self, state: Values) -> None:
        """Must succeed if it has gone already."""
