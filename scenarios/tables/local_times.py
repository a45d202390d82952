"""Times on a local clock, as seconds since 1970 in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenplan.scenarios.tables.reader import Table
from tokenplan.scenarios.units import DAY_S

Floats = NDArray[np.float64]

_QUARTER_S = 900  # clocks change on a quarter of an hour, so a zone is looked up once for each


def _shifts_s(quarter_starts_s: Floats, zone: str, if_twice: str) -> Floats:
    """Returns what to add to each local time to get UTC."""
    local = pa.array(quarter_starts_s.astype(np.int64), pa.timestamp("s"))
    zoned = pc.assume_timezone(local, zone, ambiguous=if_twice, nonexistent="latest")
    return np.asarray(zoned.cast(pa.int64()).to_numpy() - quarter_starts_s)


def from_local(table: Table, local_s: Floats, zone: str) -> Floats:
    """Returns the times in UTC. The hour that comes twice in autumn is told apart by the order of the rows."""
    first_quarter = local_s.min() // _QUARTER_S
    quarter_of_row = (local_s // _QUARTER_S - first_quarter).astype(np.int32)
    quarter_starts_s = (first_quarter + np.arange(quarter_of_row.max() + 1)) * _QUARTER_S
    early_s = _shifts_s(quarter_starts_s, zone, "earliest")
    late_s = _shifts_s(quarter_starts_s, zone, "latest")
    shift_s = early_s[quarter_of_row]
    twice = np.flatnonzero((early_s != late_s)[quarter_of_row])
    is_newest_first = local_s[0] > local_s[-1]
    for day in np.unique(local_s[twice] // DAY_S):
        rows = twice[local_s[twice] // DAY_S == day]
        if is_newest_first:
            rows = rows[::-1]
        steps_s = np.diff(local_s[rows])
        # An hourly series does not step back: it has the same time twice.
        steps_back = np.flatnonzero((steps_s < -_QUARTER_S) | ((steps_s == 0) & (len(rows) == 2)))
        if len(steps_back) == 1:
            second_pass = rows[steps_back[0] + 1 :]
            shift_s[second_pass] = late_s[quarter_of_row[second_pass]]
        else:
            table.doubts.append(
                f"{len(rows):,} rows of {table.path.name} lie in the hour that {zone} has twice, and are taken as its "
                "first; if they are of both, that hour's rate is doubled. Export the times in UTC."
            )
    return np.asarray(local_s + shift_s)


def in_utc(table: Table, local_s: Floats, zone: str | None) -> Floats:
    """Converts in place. A NaN stays as it is, and with no zone the times are in UTC already."""
    if zone:
        known = ~np.isnan(local_s)
        local_s[known] = from_local(table, local_s[known], zone)
    return local_s
