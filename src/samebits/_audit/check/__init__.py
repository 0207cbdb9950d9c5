"""`check`: does a row's result depend on anything but that row?"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from samebits._audit.check._huge import probe_huge
from samebits._audit.check._layout import probe_layout
from samebits._audit.experiments.batches import Subject
from samebits._audit.experiments.locating import findings_with_ops
from samebits._audit.experiments.models import (
    LANGUAGE_TESTS,
    hides_language_model,
    is_language_model,
    is_onnx,
    keeping_state,
)
from samebits._audit.experiments.padding import prepare, vary_all
from samebits._support.wording import count
from samebits.reports import Report

if TYPE_CHECKING:
    from samebits.onnx import InferenceSession


def check(
    fn: "Callable[..., Any] | InferenceSession | str | os.PathLike[str]",
    x: Any,
    *,
    axis: int = 0,
    mask: Any = None,
    lengths: Any = None,
    huge: bool = False,
) -> Report:
    """Re-runs `fn` with other batch sizes, positions, neighbours and padding, and compares each row's bits.

    `x` is a NumPy, torch or TensorFlow array, or tuples, lists and dicts of them, with its rows on `axis`.
    It is never modified, and each batch has its memory layout.
    `mask` (true where a step is real) or `lengths` adds the padding tests; give an
    array, or its key in `x`. `huge` adds one batch of more than 2^31 elements.

    `fn` may be a `.onnx` file or a session of ours, with a feed for `x`. Findings then name the node.

    A causal language model from transformers is also run with left padding, from its cache and in chunks.
    """
    return check_with(fn, fn, x, axis=axis, mask=mask, lengths=lengths, huge=huge)


def check_with(
    fn: Any, whole: Any, x: Any, *, axis: int, huge: bool, mask: Any = None, lengths: Any = None
) -> Report:
    """`whole` is the model of which `fn` runs a part, such as all but the head, or else `fn` itself."""
    report, tracer = Report("check"), None
    model: Any = fn
    if is_onnx(fn):
        from samebits._audit.locate import onnx

        model = tracer = onnx.Model.of(fn)
        x = tracer.feed(x)
        report.notes.append(onnx.WHOSE_RUN)
    with keeping_state(model):
        call, inputs, marks = prepare(model, x, axis, mask, lengths)
        subject = Subject(call, inputs, report)
        variations, padding = vary_all(subject, marks)
        probe_layout(subject, variations)
        if not padding:
            report.unchecked.append("Padding: give mask or lengths to vary it.")
        if tracer:
            report.findings = findings_with_ops(tracer, subject, variations, padding)
        else:
            report.findings = [case.finding() for case in variations.smallest_cases()]
        if is_language_model(whole):
            from samebits._audit.check._language import probe_language

            probe_language(whole, inputs, marks, report)
        elif not tracer and hides_language_model(fn):
            report.unchecked.append(f"{LANGUAGE_TESTS}: give check the language model itself.")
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
