"""The one place that imports botocore, which is the part of boto3 that tpi uses.

It takes longer to import than most commands take to run, and a module cannot know at its top whether it will be needed:
that depends on the URL of the backend, and on whether a cluster has a bucket. So it is imported at the first call.
"""

from types import ModuleType
from typing import Any

Json = dict[str, Any]  # What AWS's APIs take and give.
Found = Any  # Any part of that, as a JMESPath finds it.
Client = Any  # botocore makes its clients' classes at run time.


def botocore() -> ModuleType:
    """The package, with its modules `config`, `exceptions` and `session`."""
    import botocore.config
    import botocore.exceptions
    import botocore.session

    return botocore


def search(path: str, reply: object) -> Found:
    """What a JMESPath finds in a reply. botocore has loaded that library by then."""
    import jmespath

    return jmespath.search(path, reply)
