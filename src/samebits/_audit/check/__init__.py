"""`check`: does a row's result depend on anything but that row?"""

from collections.abc import Callable
from typing import Any

from samebits._audit.check._huge import probe_huge
from samebits._audit.check._padding import Padding, prepare
from samebits._experiments.batches import Subject
from samebits._experiments.models import keeping_state
from samebits._experiments.variations import Variations
from samebits._wording import count
from samebits.reports import Report


def check(
    fn: Callable[..., Any],
    x: Any,
    *,
    axis: int = 0,
    mask: Any = None,
    lengths: Any = None,
    huge: bool = False,
) -> Report:
    """Re-runs `fn` with other batch sizes, positions, neighbours and padding, and compares each row's bits.

    `x` is a NumPy, torch or TensorFlow array, or tuples, lists and dicts of them, with its rows on `axis`.
    It is never modified. `mask` (true where a step is real) or `lengths` adds the padding tests; give an
    array, or its key in `x`. `huge` adds one batch of more than 2^31 elements.
    """
    report = Report("check")
    with keeping_state(fn):
        call, inputs, layout = prepare(fn, x, axis, mask, lengths)
        subject = Subject(call, inputs, report)
        padding = Padding(subject, layout) if layout else None
        variations = Variations(subject, padding.run if padding else None)
        variations.marks |= {layout.path} if layout else set()
        variations.all()
        if padding:
            padding.vary(variations)
        else:
            report.unchecked.append("Padding: give mask or lengths to vary it.")
        report.findings = [case.finding() for case in variations.smallest_cases()]
        if huge:
            report.findings += probe_huge(subject, variations)
        else:
            report.unchecked.append("Sizes past 2^31 elements: huge=True (--huge) tries one.")
    subject.state_limits()
    sizes = f", batches of up to {max(variations.sizes):,}" if variations.sizes else ""
    report.summary = (
        f"{count(inputs.size, 'row')}{sizes}, {count(report.runs, 'run')}, "
        f"{count(report.compared, 'value')} compared bit for bit."
    )
    return report
