"""Ending the job on a fault that a restart would only meet again.

Restarts are unlimited, so that no outage ends a job. But the steps are deterministic: if one of
them raises, it will raise again on the same input. Such a fault leaves its operator through a
side output, to an operator that throws the one exception that Flink does not restart after.
"""

import logging

from pyflink.common import Types
from pyflink.datastream import OutputTag

from streamfold.errors import StreamfoldError

FAULTS = OutputTag("faults", Types.STRING())


def lasting_cause(error: Exception) -> str:
    """Describe an error for the user, or raise it again if a restart may cure it."""
    if isinstance(error, MemoryError | OSError | LostStateError):
        raise error
    if isinstance(error, StreamfoldError):
        return str(error)
    logging.getLogger(__name__).error("A step failed", exc_info=error)
    return f"{type(error).__name__}: {error} (the TaskManager's log has the traceback)"


class LostStateError(Exception):
    """The connection to Flink's state broke, as it does while a task is being cancelled."""
