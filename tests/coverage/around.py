"""Runs PyTorch's own op samples under the mode, with each thing that torch does around an op.

    python tests/coverage/around.py [--samples N] [--only REGEX]

For each sweep it prints how many samples were compared, and the first fault of each entry. A sample is
compared with its plain route under the mode, and only where stock torch's two routes agree.
"""

import argparse
import contextlib
import json
import re
import sys
import warnings
from functools import partial

import torch
from sweep import READS_STORAGE, UNINITIALISED, _thinned
from torch.testing._internal import common_methods_invocations as invocations
from torch.testing._internal.common_utils import set_rng_seed
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import samebits as sb
import samebits.torch as sbt

stock = contextlib.nullcontext
FOREACH = [
    info
    for kind in ("unary", "binary", "pointwise", "other")
    for info in getattr(invocations, f"foreach_{kind}_op_db")
]
# These read or give strides and storage, which the routes need not share.
NO_VALUES = re.compile(f"{UNINITIALISED.pattern}|{READS_STORAGE.pattern}|resize_as_|jiterator")
# Their samples run other ops besides, or they have no public function.
NO_PUBLIC_NAME = re.compile(r"(svd|pca)_lowrank|linalg.pinv.singular|rand_like|uniform|_|torch\.ops")


def tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def inputs(sample, convert=torch.clone):
    def fresh(x):
        return convert(x.detach()) if x.layout is torch.strided else x.clone()

    return tree_map_only(torch.Tensor, fresh, ((sample.input, *sample.args), sample.kwargs))


def call(function, args, kwargs):
    torch.default_generator.manual_seed(0)
    return function(*args, **kwargs)


def by_value(results):
    def resolved(x):
        x = x.detach().to_dense().resolve_conj().resolve_neg()
        return x.view(torch.uint8) != 0 if x.dtype is torch.bool else x

    return tree_map_only(torch.Tensor, resolved, tree_leaves(results))


def difference(routes, block, **tolerance):
    """How the two routes' results differ, if they do."""
    first, second = (by_value(route(block)) for route in routes)
    try:
        for a, b in zip(first, second, strict=True):
            if isinstance(a, torch.Tensor | float | complex):
                torch.testing.assert_close(a, b, equal_nan=True, **tolerance)
            else:
                assert a == b, f"{a} is not {b}"
    except AssertionError as error:
        return str(error)
    return None


def route(function, sample, convert=torch.clone, context=stock):
    def run(block):
        arguments = inputs(sample, convert)
        with block(), context():
            return call(function, *arguments)

    return run


def forms(info):
    """Stock's `addbmm_` alone resizes a target that is too small, which samebits refuses."""
    return (
        [info.op] if info.inplace_variant in (None, torch.Tensor.addbmm_) else [info.op, info.inplace_variant]
    )


# Each sweep yields pairs of routes that have to agree.


def versions(info, sample):
    """Which inputs count as written: after the op, or after a later write to a result that is a view."""

    def written(function, context, block):
        arguments = inputs(sample)
        before = [x._version for x in tensors(arguments)]
        with block(), context():
            results = call(function, *arguments)
        torch.autograd.graph.increment_version(tensors(results))
        return [x._version > version for x, version in zip(tensors(arguments), before, strict=True)]

    for variant in (info, *info.aliases):
        for function in forms(variant):
            for context in (torch.no_grad, torch.inference_mode):
                run = partial(written, function, context)
                yield run, lambda block, run=run: run(stock)


def autocast(info, sample):
    def under(grad_mode):
        @contextlib.contextmanager
        def context():
            with grad_mode(), torch.autocast("cpu", torch.bfloat16):
                yield

        return route(info, sample, context=context)

    yield under(torch.inference_mode), under(torch.no_grad)


def negated(x):
    return torch._neg_view(-x) if x.is_floating_point() or x.is_complex() else x.clone()


def conjugated(x):
    return x.conj_physical().conj() if x.is_complex() else x.clone()


def lazy_bits(info, sample):
    is_complex = any(x.is_complex() for x in tensors((sample.input, sample.args)))
    for function in forms(info):
        plain = route(function, sample)
        yield route(function, sample, conjugated if is_complex else negated), plain
        # Here a composite makes its own lazy views below the mode.
        yield route(function, sample, conjugated if is_complex else negated, torch.inference_mode), plain


def vmap(info, sample):
    """Over the first input, and then over every floating one, as for an ensemble of models."""
    leaves, structure = tree_flatten(inputs(sample))
    floats = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor) and x.is_floating_point()]

    def function(places, *rows):
        given = dict(zip(places, rows, strict=True))
        values = [given.get(i, x) for i, x in enumerate(tree_map_only(torch.Tensor, torch.clone, leaves))]
        return tensors(call(info, *tree_unflatten(values, structure)))

    def batches(places):
        return [torch.stack([leaves[i], leaves[i].flip(-1), leaves[i]]) for i in places]

    def mapped(places, grad_mode, block):
        with block(), grad_mode():
            return torch.vmap(partial(function, places))(*batches(places))

    def looped(places, block):
        with block():
            results = map(partial(function, places), *batches(places))
            return [torch.stack(rows) for rows in zip(*results, strict=True)]

    for places in {tuple(floats[:1]), tuple(floats)} - {()}:
        for grad_mode in (torch.no_grad, torch.inference_mode):
            yield partial(mapped, places, grad_mode), partial(looped, places)


def odd_bytes(x):
    if x.dtype is not torch.bool:
        return x.clone()
    odd = torch.tensor([255, 2, 128, 1], dtype=torch.uint8)[torch.arange(x.numel()) % 4]
    return x.clone().view(torch.uint8).mul_(odd.view(x.shape)).view(torch.bool)


def boolean_bytes(info, sample):
    yield route(info, sample, odd_bytes), route(info, sample)
    if sample.args and isinstance(sample.args[0], torch.Tensor):  # a mask beside a float

        def mixed(first, *args, **kwargs):
            return info(first.float() * 3, *args, **kwargs)

        yield route(mixed, sample, odd_bytes), route(mixed, sample)


SWEEPS = {
    versions: [torch.float32],
    autocast: [torch.float32],
    lazy_bits: [torch.float32, torch.complex64],
    vmap: [torch.float32],
    boolean_bytes: [torch.bool],
}


def fault_in(routes):
    """None if the routes agree. NotImplemented if the op is refused, or stock fails or disagrees too."""
    try:
        fault = difference(routes, sbt.invariant, rtol=0, atol=0)
    except sb.UnsupportedError:
        return NotImplemented
    except Exception as error:
        fault = f"{type(error).__name__}: {error}"
    try:
        return fault if fault is None or difference(routes, stock) is None else NotImplemented
    except Exception:
        return NotImplemented


def allow_lists(info, sample):
    """What goes wrong on following the refusals' advice, or on allowing the function by its public name."""

    def refusal(allow):
        try:
            route(info, sample)(partial(sbt.invariant, allow))
        except sb.UnsupportedError as error:
            return str(error)
        return None

    suggested = []
    while message := refusal(suggested):
        advice = re.search(r'allow=\["(.+)"\]', message)
        if advice is None or advice[1] in suggested:
            return f"with {suggested}: {message}"
        suggested.append(advice[1])
    if not suggested:
        return NotImplemented
    names = [] if NO_PUBLIC_NAME.match(info.full_name) else [info.name, f"torch.{info.name}"]
    if names and hasattr(torch.ops.aten, info.name.replace(".", "_")):
        names.append(info.name.replace(".", "_"))
    return next((f"with {name}: {message}" for name in names if (message := refusal([name]))), None)


def fault_in_allowing(info, sample):
    try:
        return allow_lists(info, sample)
    except Exception as error:
        try:
            route(info, sample)(stock)
        except Exception:
            return NotImplemented
        return f"{type(error).__name__}: {error}"


def samples_of(info, dtype, limit):
    if dtype not in info.supported_dtypes("cpu"):
        return []
    set_rng_seed(0)
    options = {"num_input_tensors": [2]} if info.name.startswith("_foreach") else {}
    samples = list(info.sample_inputs("cpu", dtype, set_seed=False, **options))
    return _thinned(samples, limit)


def judge(info, limit):
    """Yields a sweep's name and a verdict."""
    samples = {
        dtype: samples_of(info, dtype, limit) for dtype in (torch.float32, torch.complex64, torch.bool)
    }
    for sweep, dtypes in SWEEPS.items():
        for sample in (sample for dtype in dtypes for sample in samples[dtype]):
            for routes in sweep(info, sample):
                yield sweep.__name__, fault_in(routes)
    for sample in samples[torch.float32] + samples[torch.complex64]:
        yield "allow", fault_in_allowing(info, sample)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="at most this many for each entry and dtype")
    parser.add_argument("--only", default="", help="entries whose names match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    report = {}
    for info in (*invocations.op_db, *FOREACH):
        if re.search(options.only, info.full_name) and not NO_VALUES.match(info.name):
            for name, verdict in judge(info, options.samples):
                sweep = report.setdefault(name, {"compared": 0, "faults": {}})
                sweep["compared"] += verdict is not NotImplemented
                if isinstance(verdict, str):
                    sweep["faults"].setdefault(info.full_name, verdict)
    json.dump(report, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
