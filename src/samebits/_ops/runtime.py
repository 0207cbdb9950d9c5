"""What a front end needs from the core besides ops: to attach its tensors and threads, and to round alike."""

from samebits._core import (
    FloatEnvironment,
    Shortcuts,
    attach_openmp,
    count_floats,
    float_environment_is_standard,
    register_tensors,
    run_to_completion,
    table_sums,
)

__all__ = [
    "FloatEnvironment",
    "Shortcuts",
    "attach_openmp",
    "count_floats",
    "float_environment_is_standard",
    "register_tensors",
    "run_to_completion",
    "table_sums",
]
