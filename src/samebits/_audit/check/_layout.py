"""The same rows in another memory layout."""

import numpy as np

from samebits._audit.experiments.batches import Subject
from samebits._audit.experiments.nested import path_name
from samebits._audit.experiments.variations import Variations


def probe_layout(subject: Subject, variations: Variations) -> None:
    """A difference is a note. Every other run has the user's own layout, and finds what that does."""
    inputs, report = subject.inputs, subject.report
    own = inputs.layouts
    other = {path: layout.other() for path, layout in own.items()}
    if other == own or not any(map(variations.is_open, subject.outputs)):
        return
    name = "column-major" if all(layout.is_row_major for layout in own.values()) else "row-major"
    old = variations.run(inputs.batch)
    inputs.layouts = other
    try:
        new = variations.run(inputs.batch, f"A {name} input")
    finally:
        inputs.layouts = own
    compared = report.compared
    for output, rows, found in variations.compare(old, new, np.arange(inputs.size)):
        report.notes.append(
            f"{path_name(output)} depends on memory layout. With a {name} input, {len(rows):,} of "
            f"{inputs.size:,} rows change; in row {rows[0]}, {found}. Keep to one layout, or use samebits."
        )
    report.compared = compared  # another layout alone says nothing about batches
