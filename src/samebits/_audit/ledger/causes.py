"""What probably changed a column, and what to do next. It words a note, and never hides a change."""

import numpy as np

from samebits._audit.experiments.bits import Array, magnitude

_ROUNDING = 2.0**-17  # 64 ulps of a float32: most models give those, whatever the file's type

_FILLED = "only missing values filled in. If that is meant, as for a label, leave it out with --ignore."
_RESPELLED = (
    "the values are the same as float32, but one file has them in full and the other in fewer digits. "
    "Keep to one file format, or convert to float64 before you save."
)
_ROUNDED = (
    "the changes are as small as rounding. Run the model under samebits, and start the data on the same "
    "day each time; samebits snoop tests both."
)
_MOVED = (
    "the changes are more than rounding. If neither the old data nor the model changed, the pipeline "
    "may read the future; samebits snoop tests that."
)


def _is_respelled(before: Array, after: Array) -> bool:
    with np.errstate(over="ignore"):
        single = before.astype(np.float32)
        return bool(
            ((single == after.astype(np.float32)) & (before != after)).all()
            and ((single == before).all() or (single == after).all())
        )


def likely_cause(before: Array, after: Array) -> str | None:
    """For the values of one column that changed."""
    if before.dtype.kind != "f" or after.dtype.kind != "f":
        return None
    if np.isnan(before).all():
        return _FILLED
    if _is_respelled(before, after):
        return _RESPELLED
    with np.errstate(all="ignore"):
        is_small = np.abs(before - after) <= _ROUNDING * np.maximum(np.abs(before), magnitude(before))
    return _ROUNDED if (is_small & np.isfinite(before)).all() else _MOVED
