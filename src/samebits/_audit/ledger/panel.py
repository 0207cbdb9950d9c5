"""Which key columns give a row's time, and which its series."""

from typing import Any, NamedTuple

import pyarrow as pa

from samebits._audit.tables.names import TIME_NAMES, fold

_STEP_NAMES = (*TIME_NAMES, "t", "step", "period", "week", "month", "quarter", "year")


class Panel(NamedTuple):
    times: list[str]
    series: list[str]


def _is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def panel_of(keys: dict[str, Any]) -> Panel:
    """Times are dates, or else numbers under a name such as `step`. Other numbers may be ids, in no order."""
    dates = [name for name, column in keys.items() if pa.types.is_timestamp(column.type)]
    steps = [name for name, column in keys.items() if _is_number(column) and fold(name) in _STEP_NAMES]
    # Of several, such as a year and a month, none orders the rows alone.
    times = dates or (steps if len(steps) == 1 else [])
    if times:
        return Panel(times, [name for name in keys if name not in times])
    words = [name for name, column in keys.items() if not _is_number(column)]
    return Panel([], words if len(words) < len(keys) else [])  # a series of one row would group nothing
