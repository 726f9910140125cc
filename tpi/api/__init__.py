"""tpi from Python. docs/python.md is its manual, and the CLI and the dashboard stand on it.

Importing this must not slow a command, so each function loads what it needs as it is called.
"""

from tpi.api.arguments import Consent, Settings
from tpi.api.errors import ConsentNeeded, JobFailed, Timeout
from tpi.api.job import Job, NewJob, list_jobs, push, push_temporary
from tpi.errors import BadInput, NotFound, NotYours, TpiError, Unreachable
from tpi.jobs.progress import Reporter

__all__ = [
    "BadInput",
    "Consent",
    "ConsentNeeded",
    "Job",
    "JobFailed",
    "NewJob",
    "NotFound",
    "NotYours",
    "Reporter",
    "Settings",
    "Timeout",
    "TpiError",
    "Unreachable",
    "list_jobs",
    "push",
    "push_temporary",
]
