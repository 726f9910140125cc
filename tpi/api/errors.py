"""The errors that only the Python API raises. The others are in `tpi.errors`."""

from tpi.errors import TpiError
from tpi.formats.job_status import JobOrSweep


class ConsentNeeded(TpiError):
    """A call would have made something that may cost money. Nothing was made."""


class Timeout(TpiError, TimeoutError):
    """A job did not end in the time given. It goes on."""


class JobFailed(TpiError):
    """A job or a sweep ended, and not as Completed."""

    info: JobOrSweep
