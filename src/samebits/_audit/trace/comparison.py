"""`trace diff`: where two traces part, and why."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from samebits._audit.trace.alignment import Side, bits, twins
from samebits._audit.trace.model import Step, Trace, Value, Weight
from samebits._support.wording import count, listing
from samebits.reports import Finding, Report

_BEFORE_ANY_OP = -1
_REAL = ("float", "bfloat", "complex")


class _Placed(NamedTuple):
    at: int  # among A's ops, or as near as is known
    finding: Finding


def differing(a: dict[str, Value], b: dict[str, Value]) -> list[str]:
    """The names that both have, with other bits or another shape, or readable in only one."""
    readable = (name for name in a if name in b and (a[name].digest or b[name].digest))
    return [name for name in readable if bits([a[name]]) != bits([b[name]])]


def blind_spots(trace: Trace) -> list[str]:
    spots = []
    if not trace.steps:
        spots.append("Every op: the target ran none that a trace can see, so equal traces prove little.")
    unread = {step.op for step in trace.steps for x in step.inputs + step.outputs if not x.digest}
    if unread:
        spots.append(f"Some values of {listing(sorted(unread))}: they are not plain tensors.")
    if names := [name for name, value in trace.results.items() if not value.digest]:
        spots.append(f"The result's {listing(names)}: not an array, a number or a text.")
    if not trace.results:
        spots.append("The result: the target returned nothing.")
    return spots


def _place(step: Step) -> str:
    return step.op + "".join(f" {word} {x}" for word, x in (("in", step.module), ("at", step.line)) if x)


def _about(kind: str, step: Step, message: str) -> Finding:
    return Finding(kind, message, op=step.op, module=step.module, line=step.line)


def _types(a: Value, b: Value) -> str:
    return a.type if a.type == b.type else f"{a.type} in A, {b.type} in B"


def _other_inputs(a: Trace, b: Trace) -> Iterator[_Placed]:
    for name in differing(a.inputs, b.inputs):
        message = (
            f"The runs were given other inputs ({_types(a.inputs[name], b.inputs[name])}), so the ops that "
            "read them cannot be compared. Record both from one npy file, with the same flags."
        )
        yield _Placed(_BEFORE_ANY_OP, Finding("input", message, column=name))


def _unshared_weights(a: Trace, b: Trace) -> tuple[list[Weight], list[Weight]]:

    def without(weights: list[Weight], others: list[Weight], key: Callable[[Weight], object]) -> list[Weight]:
        shared = {*map(key, others)}
        return [weight for weight in weights if key(weight) not in shared]

    # Many modules may have equal weights, such as zeros, and a module may have another name in one run.
    ours, theirs = a.weights, b.weights
    for key in (lambda x: (x.value.digest, x.module), lambda x: x.value.digest):
        ours, theirs = without(ours, theirs, key), without(theirs, ours, key)
    return ours, theirs


def _other_weights(a: Trace, b: Trace) -> Iterator[_Placed]:
    """Those that have a like one in the other run: of the same shape, or else in the same module."""
    ours, theirs = _unshared_weights(a, b)

    def shape(weight: Weight) -> str:
        return weight.value.type.partition("[")[2]

    by_shape = {shape(weight): weight for weight in reversed(theirs)}
    by_module = {weight.module: weight for weight in reversed(theirs)}
    if changed := [weight for weight in ours if shape(weight) in by_shape or weight.module in by_module]:
        first = changed[0]
        like = by_shape.get(shape(first)) or by_module[first.module]
        message = (
            f"The runs have other weights: {len(changed):,} of {len(a.weights):,}, and this is the first "
            f"({_types(first.value, like.value)}). The ops that read them cannot be compared. "
            "Load both from one file; on stock, a seed does not give the same weights on every machine."
        )
        yield _Placed(first.step, Finding("weights", message, module=first.module))


def _parted_twins(a: Side, b: Side, pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    def differ(i: int, j: int) -> bool:
        ours, theirs = a.steps[i].outputs, b.steps[j].outputs
        both = min(len(ours), len(theirs))
        return (
            ours != theirs
            and bits(ours) != bits(theirs)
            and any(
                ours[k].digest and theirs[k].digest and ours[k].digest != theirs[k].digest
                for k in {*a.counted(i), *b.counted(j)}
                if k < both
            )
        )

    return [pair for pair in pairs if differ(*pair)]


def _faulty_ops(a: Side, b: Side, parted: list[tuple[int, int]]) -> Iterator[_Placed]:
    by_site = defaultdict(list)
    for i, j in parted:
        by_site[a.steps[i][:3]].append((i, j))
    for (i, j), *later in by_site.values():
        step, twin = a.steps[i], b.steps[j]
        message = (
            f"Its inputs agree and its output does not ({_types(step.outputs[0], twin.outputs[0])}). "
            f"It is op {i + 1:,} of A, and op {j + 1:,} of B."
        )
        message += f" B runs it as {_place(twin)}." if twin[:3] != step[:3] else ""
        message += f" The same holds in {count(len(later), 'later call')}." if later else ""
        if not all(value.digest for value in step.inputs):
            message += " One of its inputs could not be read, and may be the cause."
        yield _Placed(i, _about("op", step, message))


def _counterpart(side: Side, at: int, other: Side, paired: set[int]) -> tuple[int, str] | None:
    """The other run's call of this op that differs only in what no op made, and in which of the two ways."""
    step = side.steps[at]

    def computed(step: Step) -> list[str | None]:
        return [None if x.source is None else x.digest for x in step.inputs]

    for j, each in enumerate(other.steps):
        if each[:2] != step[:2] or j in paired or bits(each.outputs) == bits(step.outputs):
            continue
        if bits(each.inputs) == bits(step.inputs):
            return j, "argument"
        is_alike = [x.type for x in each.inputs] == [x.type for x in step.inputs]
        if is_alike and computed(each) == computed(step) and each.line == step.line:
            return j, "constant"
    return None


_FROM_OUTSIDE = {
    "argument": "Its tensors agree, and another of its arguments does not, such as a Python number.",
    "constant": "It reads a tensor that differs, and that no traced op made: a buffer, a constant, or a "
    "result of other code, such as NumPy's.",
}


def _explain(a: Side, b: Side, starts: list[int | None], pairs: list[tuple[int, int]]) -> _Placed:
    """Why the results differ, where no op's twin shows it. `starts` has the origin on each side."""
    found = [(side, at) for side, at in zip((a, b), starts, strict=True) if at is not None]
    for side, at in found:
        other, paired = (b, {j for _, j in pairs}) if side is a else (a, {i for i, _ in pairs})
        if match := _counterpart(side, at, other, paired):
            first = at if side is a else match[0]
            return _Placed(first, _about(match[1], a.steps[first], _FROM_OUTSIDE[match[1]]))

    def surplus(side: Side, at: int) -> int:
        return side.uses[side.steps[at][:2]] - (b if side is a else a).uses[side.steps[at][:2]]

    side, at = max(found, key=lambda each: surplus(*each))
    ways = " and ".join(f"{s.name} runs {_place(s.steps[i])} (op {i + 1:,})" for s, i in found)
    message = f"The runs take other ops or views here, with other bits. From values that agree, {ways}."
    return _Placed(found[0][1], _about("sequence", side.steps[at], message))


def _other_results(
    a: Side, b: Side, pairs: list[tuple[int, int]], parted: list[tuple[int, int]], known: list[_Placed]
) -> Iterator[_Placed]:
    """Follows the results that differ back to where they start to, unless a known cause lies there."""
    if not (names := differing(a.trace.results, b.trace.results)):
        return
    starts = [side.origin(side.trace.results[name] for name in names) for side in (a, b)]
    if any(starts[0] == i or starts[1] == j for i, j in parted):
        return
    if starts == [None, None]:
        message = (
            "The results differ, and no op that leads to them does. The cause is in a view, or in code that "
            "a trace cannot see, such as NumPy's or another thread's."
        )
        placed = _Placed(len(a.steps), Finding("output", message, column=names[0]))
    else:
        placed = _explain(a, b, starts, pairs)
    earlier = {each.finding.kind for each in known if each.at <= placed.at}
    # An earlier difference may have left as a Python number or an array, and come back here.
    if not (earlier - {"op"} if placed.finding.kind == "sequence" else earlier):
        yield placed


def _lone_weights(a: Side, b: Side) -> Iterator[Finding]:
    """One that the other run computes or reads as a plain tensor belongs to a spelling."""
    for side, weights in zip((a, b), _unshared_weights(a.trace, b.trace), strict=True):
        if lone := [weight for weight in weights if not side.is_shared(weight.value)]:
            message = (
                f"The runs are of other models, though no result shows it: only {side.name} has "
                f"{count(len(lone), 'weight')}, and this is the first ({lone[0].value.type})."
            )
            yield Finding("weights", message, module=lone[0].module)


def _lone_results(a: Side, b: Side) -> Iterator[Finding]:
    for side, other in ((a, b), (b, a)):
        if lone := [name for name in side.trace.results if name not in other.trace.results]:
            message = f"The results have other parts: only {side.name} has {listing(lone)}."
            yield Finding("output", message, column=lone[0])


def _only_untraced(a: Trace, b: Trace) -> Iterator[Finding]:
    for name in [*differing(a.untraced, b.untraced), *sorted(a.untraced.keys() ^ b.untraced.keys())][:1]:
        message = (
            "The traced runs agree, and the second, untraced runs do not. The target takes a fused or "
            "compiled route when nothing watches it, reads unwritten memory, or is not deterministic."
        )
        yield Finding("output", message, column=name)


def _environments(a: Trace, b: Trace) -> str:
    settings = (
        (key, a.environment.get(key), b.environment.get(key)) for key in a.environment | b.environment
    )
    changes = [
        f"{key}: {old or 'none'} in A, {new or 'none'} in B" for key, old, new in settings if old != new
    ]
    return f"The environments differ. {'; '.join(changes)}." if changes else "The environments are the same."


def _gaps(a: Side, b: Side, is_explained: bool) -> Iterator[str]:
    yield from dict.fromkeys([*blind_spots(a.trace), *blind_spots(b.trace)])
    if lone := sorted(a.trace.inputs.keys() ^ b.trace.inputs.keys()):
        yield f"The input's {listing(lone)}: only one trace has each."
    for side in (a, b):
        if side.apart:
            ops = f"{count(len(side.apart), 'op')} of {side.name}"
            if is_explained:
                yield f"Further causes: the other run never held the values of {ops}."
                return
            yield (
                f"{ops}, from {_place(side.steps[min(side.apart)])}: the other run never held their values, "
                "and they changed no result that was compared."
            )


def _doubt(a: Side, b: Side, pairs: list[tuple[int, int]]) -> str | None:
    """Why traces with no finding may still be of runs that differ."""
    results = a.trace.results.values()
    if results and not any(value.digest for value in results):
        return "Whether the runs agree: no result could be read. Return plain tensors."
    if not (a.apart or b.apart):
        # An op whose outputs could not be read agrees with anything, so it needs a twin.
        paired = {i for i, _ in pairs}, {j for _, j in pairs}
        sides = zip((a, b), paired, strict=True)
        if all(x.outputs[0].digest or at in ats for side, ats in sides for at, x in enumerate(side.steps)):
            return None
    if not all(value.digest for value in results):
        return "Whether the ops that differ reach the part of the result that could not be read."
    if not any(value.type.startswith(_REAL) for value in results):
        return (
            "Whether the ops that differ matter: no result is a float, and labels or token ids hide most "
            "differences. Return the scores too."
        )
    return None


def compare(first: Trace, second: Trace) -> Report:
    a, b = Side("A", first, second), Side("B", second, first)
    pairs = twins(first, second)
    parted = _parted_twins(a, b, pairs)
    placed = [*_other_inputs(first, second), *_other_weights(first, second), *_faulty_ops(a, b, parted)]
    placed += [*_other_results(a, b, pairs, parted, placed)]
    report = Report("trace diff")
    report.findings = [each.finding for each in sorted(placed, key=lambda each: each.at)]
    report.findings += _lone_results(a, b)
    report.findings = report.findings or [*_lone_weights(a, b)] or [*_only_untraced(first, second)]

    readable = [at for at, step in enumerate(a.steps) if step.outputs[0].digest]
    agreeing = sum(at not in a.apart for at in readable) if b.steps else 0
    shared = [
        n for n, x in first.results.items() if n in second.results and (x.digest or second.results[n].digest)
    ]
    changed = differing(first.results, second.results)
    report.summary = (
        f"{count(len(a.steps), 'op')} in A and {len(b.steps):,} in B; {agreeing:,} of A's gave bits that B "
        f"has too. {len(changed):,} of {count(len(shared), 'result')} changed."
    )
    report.notes.append(_environments(first, second))
    report.unchecked = [*_gaps(a, b, bool(report.findings))]
    if not report.findings and (doubt := _doubt(a, b, pairs)):
        report._headline = "the traces prove little"
        report.unchecked.append(doubt)
    else:
        report.compared = agreeing + len(parted)
    return report
