"""One batch of more than 2^31 elements, where 32-bit indices overflow."""

import numpy as np

from samebits._audit.experiments.batches import Subject, size_of
from samebits._audit.experiments.bits import beyond_rounding, by_row, differs, gap
from samebits._audit.experiments.nested import path_name
from samebits._audit.experiments.variations import Variations, overlap
from samebits._support.memory import free_bytes
from samebits.reports import Finding

ELEMENTS = 2**31
_CHUNK_ELEMENTS = 1 << 22


def probe_huge(subject: Subject, variations: Variations) -> list[Finding]:
    rows, report = subject.inputs.batch, subject.report
    small, total = subject.run(rows), size_of(rows)
    outputs = [output for output in small if variations.is_open(output)]
    widest = max(array.size for array in (*rows.values(), *small.values())) // total
    size = (ELEMENTS // max(widest * total, 1) + 2) * total
    needed = sum(array.nbytes for array in (*rows.values(), *small.values())) * (size // total)
    if not outputs or needed > (free := free_bytes()):
        reason = (
            f"it needs {needed / 2**30:.1f} GiB and {free / 2**30:.1f} are free" if outputs else "no output"
        )
        report.unchecked.append(f"A batch of more than 2^31 elements: {reason}.")
        return []
    # A view that repeats the rows, so that building the input is the only copy.
    tiled = {path: np.broadcast_to(array, (size // total, *array.shape)) for path, array in rows.items()}
    try:
        result = subject.rows_first(subject.call(tiled, tiled=True), size)
    except Exception as error:
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's, on a GPU
            report.unchecked.append("A batch of more than 2^31 elements: the memory ran out.")
            return []
        message = f"A batch of {size:,} fails with {type(error).__name__}: {str(error)[:200]}"
        return [Finding("overflow", message, batch_size=size)]
    findings = []
    step = max(1, _CHUNK_ELEMENTS // max(widest, 1))
    for output in (output for output in outputs if output in result):
        worst: Finding | None = None
        for start in range(0, size, step):
            chunk = result[output][start : start + step]
            if not (pair := overlap(small[output][np.arange(start, start + len(chunk)) % total], chunk)):
                break
            report.compared += pair[0].size
            if not (changed := by_row(differs(*pair))).any():
                continue
            wrong = by_row(beyond_rounding(*pair))
            row = int(np.argmax(wrong if wrong.any() else changed))
            if (wrong.any() or worst is None) and (found := gap(pair[0][row], pair[1][row])):
                message = (
                    f"Row {start + row:,} of a batch of {size:,} differs from a batch of {total}: {found}."
                )
                kind = "overflow" if wrong.any() else "batch"
                worst = Finding(
                    kind, message, path_name(output), start + row, batch_size=size, **found.fields
                )
            if wrong.any():
                break
        findings += [worst] if worst else []
    return findings
