"""The hour and the weekday of a time, in UTC.

They are categories. As numbers they would rise steadily until a first cycle had been learnt, and
learners would extrapolate that trend to samples that are a label's delay ahead.
"""

from collections.abc import Sequence

import numpy as np

from streamfold.schemas.arrays import Ints, Longs
from streamfold.schemas.derived import Derived

CALENDAR_NAMES = {
    "hour": [str(hour) for hour in range(24)],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
}
_HOUR = 3_600_000
_THURSDAY = 3  # 1 January 1970


def calendar_codes(features: Sequence[Derived], times: Longs) -> Ints:
    """Return [times, features] of places in CALENDAR_NAMES."""
    codes, hours = np.empty((len(times), len(features)), np.int32), times // _HOUR
    for column, feature in enumerate(features):
        # numpy divides by a constant much faster than it takes a remainder.
        count, cycle = (hours, 24) if feature.statistic == "hour" else (hours // 24 + _THURSDAY, 7)
        codes[:, column] = count - count // cycle * cycle
    return codes
