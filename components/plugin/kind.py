"""What a kind of resource has to implement, to be served by `pulumi-resource-tpi`."""

import abc
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from tpi.errors import TpiError
from tpi.formats.unknowns import UNKNOWN
from tpi.providers.discovery import Found

Inputs = TypeVar("Inputs", bound=Mapping[str, object])
State = TypeVar("State", bound=Mapping[str, object])

# In a preview, this stands for a value of any type that only the update will know.
NOT_KNOWN: Any = UNKNOWN


class PartlyDone(TpiError):
    """Fails an update whose new inputs hold all the same. The engine tries it again at the next."""


class Kind(abc.ABC, Generic[Inputs, State]):
    """The life of one type of resource. One instance serves all resources of the type, from several threads.

    `Inputs` is a TypedDict of what the program declares, and `State` adds the outputs to it. Pulumi drops a key whose
    value is None. A method need give only the outputs that it sets, so those are `total=False`. Raise TpiError to fail.

    No edit replaces a resource: a change is made in place, or `check` refuses it. A preview calls only `check`,
    `unfinished`, `foresee` and `foresee_new`. Secrets arrive as plain values, and the server keeps them secret.
    """

    replaceable = False  # By `pulumi up --replace`. Most creates adopt what is there, which the delete would then take.
    ignored: frozenset[str] = frozenset()  # Inputs that matter only to `create`.
    # Outputs to record when an update fails halfway, so that the next is not skipped if the edit has been undone.
    after_failure: State | None = None
    # An output that has the text of a secret input becomes a secret. Turn that off if it could only be by chance.
    may_quote_secrets = True

    def check(self, old: Inputs, new: Inputs) -> None:
        """Raise to refuse an edit. `old` is empty for a new resource.

        What a preview does not know is as in `old`, or else left out. The update checks again, with every value.
        """

    @abc.abstractmethod
    def create(self, inputs: Inputs) -> tuple[str, State]:
        """Make it, and give its id and its outputs. It must cope with what an interrupted create has left."""

    def adopt(self, inputs: Inputs, found: Found) -> tuple[str, State]:
        """In place of `create`, for a stack that is up and has lost its state. It starts and removes nothing."""
        return self.create(inputs)

    def foresee_new(self, inputs: Inputs) -> State | None:
        """The outputs that a preview can know of a new resource. Any part of `inputs` may be NOT_KNOWN."""
        return None

    def unfinished(self, state: State) -> bool:
        """Whether it needs an update even though its inputs are the same."""
        return False

    def foresee(self, state: State, inputs: Inputs) -> State | None:
        """The outputs that an update would change, for a preview. Any part of them or of `inputs` may be NOT_KNOWN."""
        return None

    def update(self, state: State, inputs: Inputs) -> State | None:
        """Bring it in line with its new inputs, and give the outputs that changed."""
        return None

    def exists(self, state: State) -> bool:
        """Asked by a refresh."""
        return True

    def refresh(self, state: State) -> State | None:
        """The outputs that differ from what was recorded, of one that exists."""
        return None

    def delete(self, state: State) -> None:
        """Must succeed if it has gone already."""
