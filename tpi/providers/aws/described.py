"""The one name for AWS's own JSON, whose shapes are botocore's to define."""

from typing import Any

Described = dict[str, Any]  # Something as AWS describes it, or a request to AWS.
