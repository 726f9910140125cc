"""Values that a Pulumi preview cannot know yet."""

# How the engine writes one.
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


def has_unknowns(value: object) -> bool:
    return UNKNOWN in repr(value)
