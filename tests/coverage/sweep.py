"""Runs PyTorch's own op and module samples under the mode in float32, forward and backward.

    python tests/coverage/sweep.py [--samples N] [--only REGEX] [--digests]

It prints a JSON verdict for each entry. `--digests` skips the comparisons: a second process runs it on other
instruction sets.
"""

import argparse
import copy
import hashlib
import json
import re
import sys
import warnings
from functools import partial

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_utils import noncontiguous_like, set_rng_seed
from torch.utils._pytree import tree_leaves, tree_map_only

import samebits as sb
import samebits.torch as sbt

LEFT_OUT = re.compile(r"(fft|special|signal|sparse)\.|_|torch\.ops\.aten\._|jiterator")
UNINITIALISED = re.compile(r"(new_)?empty|resize_")
READS_STORAGE = re.compile(r"as_strided|view_as_complex")
# The layout follows the stride of an axis of size 1, which our elementwise ops do not keep.
READS_IDLE_STRIDES = re.compile(r"LPPool")
# Stock's own float32 gradient can miss the tolerance here, and then its float64 result decides.
IMPRECISE_ON_STOCK = re.compile(r"native_layer_norm|ctc_loss|CTCLoss|^cov$")
# Needed only to build samples.
FACTORISATIONS = ["linalg_ldl_factor_ex"]


def _thinned(samples, limit):
    """Evenly spaced, since later samples exercise other options."""
    if limit is None or len(samples) <= limit:
        return samples
    return [samples[(2 * i + 1) * len(samples) // (2 * limit)] for i in range(limit)]


def _op_cases(info):
    samples = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
    return [(lambda: info, (sample.input, *sample.args), sample.kwargs) for sample in samples]


def _module_cases(info):
    cases = []
    for training in (False, True) if info.train_and_eval_differ else (True,):
        for sample in info.module_inputs_func(info, "cpu", torch.float32, True, training):
            if sample.forward_input is not None:
                module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
                module.to(torch.float32)
                make = partial(copy.deepcopy, module.train(training))
                cases.append((make, sample.forward_input.args, sample.forward_input.kwargs))
    return cases


def entries(everything=False):
    for info in op_db:
        if torch.float32 in info.supported_dtypes("cpu") and (everything or not LEFT_OUT.match(info.name)):
            yield f"op {info.full_name}", partial(_op_cases, info)
    for info in module_db:
        yield f"module {info.name}", partial(_module_cases, info)


def _strided(x):
    return noncontiguous_like(x.clone(memory_format=torch.contiguous_format))


def _transposed(x):
    backwards = list(reversed(range(x.ndim)))
    return x.permute(backwards).clone(memory_format=torch.contiguous_format).permute(backwards)


def _wide(x):
    return x.double() if x.dtype is torch.float32 else x


def _fresh(convert, x):
    return convert(x.detach()).requires_grad_(x.requires_grad) if x.layout is torch.strided else x


def _run(case, block, convert=copy.deepcopy):
    """The outputs, and the gradients of the inputs and parameters."""
    make, *inputs = case
    function = make()
    args, kwargs = tree_map_only(torch.Tensor, partial(_fresh, convert), inputs)
    torch.manual_seed(0)
    with block():
        outputs = tree_leaves(function(*args, **kwargs))
        parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
        ends, starts = (
            [
                x
                for x in values
                if isinstance(x, torch.Tensor) and x.requires_grad and x.layout is torch.strided
            ]
            for values in (outputs, [*tree_leaves((args, kwargs)), *parameters])
        )
        if not ends or not starts:
            return outputs, []
        seeds = [((torch.arange(y.numel()) * 5 % 7 - 2.5) / 4).view(y.shape).to(y) for y in ends]
        return outputs, list(torch.autograd.grad(ends, starts, seeds, allow_unused=True))


def _digest(results):
    digest = hashlib.sha256()
    for x in tree_leaves(results):
        if isinstance(x, torch.Tensor):
            x = x.detach().to_dense().resolve_conj().resolve_neg()
            x = sb.digest(torch.view_as_real(x) if x.is_complex() else x)
        digest.update(repr(x).encode())
    return digest.hexdigest()


def _check_close(ours, stock):
    for mine, theirs in zip(tree_leaves(ours), tree_leaves(stock), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert mine == theirs or (mine != mine and theirs != theirs), f"{mine} is not {theirs}"
        elif theirs.is_floating_point() or theirs.is_complex():
            sizes = theirs.detach().to_dense().cdouble().abs().nan_to_num(0, 0, 0)
            scale = max(float(sizes.max()) if sizes.numel() else 0, 1)
            rounding = max(2e-5, torch.finfo(theirs.dtype).eps)
            torch.testing.assert_close(mine, theirs, rtol=5 * rounding, atol=rounding * scale, equal_nan=True)
        else:
            torch.testing.assert_close(mine, theirs, rtol=0, atol=0)


def _check_layout(ours, stock):
    for mine, theirs in zip(ours, stock, strict=True):
        if isinstance(theirs, torch.Tensor) and theirs.layout is torch.strided and theirs.is_contiguous():
            assert mine.is_contiguous(), f"strides {mine.stride()} where stock's result is contiguous"


def _signs(vectors):
    """Of each column's part along one arbitrary direction."""
    direction = (torch.arange(vectors.shape[-2]) + 2.0).sqrt().to(vectors)
    return (direction @ vectors.detach()).sign()[..., None, :]


def _settled_svd(u, values, v):
    """A pair of vectors has one free sign. Those past the values are any basis, so their span is compared."""
    count = values.shape[-1]
    signs = _signs(u[..., :count])
    spans = [x[..., count:].detach() @ x[..., count:].detach().mT for x in (u, v)]
    return u[..., :count] * signs, values, v[..., :count] * signs, *spans


# These take out of an entry's results what is free in them, for the comparison with stock.
SETTLED = {
    **dict.fromkeys(["svd", "svd_lowrank", "pca_lowrank"], _settled_svd),
    "linalg.svd": lambda u, values, vh: _settled_svd(u, values, vh.mT),
    "linalg.eigh": lambda values, vectors: (values, vectors * _signs(vectors)),
}


def _check_values(name, case, ours, stock):
    if settle := SETTLED.get(name):
        function = case[0]()
        case = (lambda: lambda *args, **kwargs: settle(*function(*args, **kwargs)), *case[1:])
        ours, stock = _run(case, sbt.invariant), _run(case, torch.enable_grad)
    try:
        _check_close(ours, stock)
    except AssertionError:
        if not IMPRECISE_ON_STOCK.search(name):
            raise
        _check_close(
            ours, tree_map_only(torch.Tensor, torch.Tensor.float, _run(case, torch.enable_grad, _wide))
        )


def _check(name, case, ours):
    if UNINITIALISED.match(name):
        return
    stock = _run(case, torch.enable_grad)
    _check_layout(ours[0], stock[0])
    _check_values(name, case, ours, stock)
    torch.set_num_threads(2)
    try:
        assert _digest(_run(case, sbt.invariant)) == _digest(ours), "bits differ on two threads"
    finally:
        torch.set_num_threads(1)
    if not READS_STORAGE.match(name):
        assert _digest(_run(case, sbt.invariant, _strided)) == _digest(ours), "bits differ when strided"
    if not READS_STORAGE.match(name) and (stock := _on_stock(case, _transposed)):
        transposed = _run(case, sbt.invariant, _transposed)
        assert _digest(transposed) == _digest(ours), "bits differ when transposed"
        if not READS_IDLE_STRIDES.search(name):
            _check_layout(transposed[0], stock[0])


def _on_stock(case, convert=copy.deepcopy):
    """None where stock torch itself fails."""
    try:
        return _run(case, torch.enable_grad, convert)
    except Exception:
        return None


def judge(name, make_cases, limit, compare):
    """`refused` and `wrong` hold a message for each such sample."""
    verdict = {"samples": 0, "refused": [], "wrong": []}
    name, digests = name.split()[1], []
    set_rng_seed(0)
    try:
        with sbt.invariant(allow=FACTORISATIONS):  # stock's own random inputs differ between CPUs
            cases = make_cases()
    except sb.UnsupportedError as error:
        cases = []
        verdict["refused"].append(str(error).partition(" (")[0])
    for number, case in _thinned(list(enumerate(cases)), limit):
        try:
            ours = _run(case, sbt.invariant)
            digests.append("" if UNINITIALISED.match(name) else _digest(ours))
            if compare:
                _check(name, case, ours)
        except sb.UnsupportedError as error:
            verdict["refused"].append(str(error).partition(" (")[0])
        except Exception as error:
            if _on_stock(case) is None:
                continue
            verdict["wrong"].append(f"sample {number}: {type(error).__name__}: {error}")
        verdict["samples"] += 1
    return {**verdict, "digest": _digest(digests)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="at most this many for each entry")
    parser.add_argument("--only", help="entries whose names match, among them those that are left out")
    parser.add_argument("--digests", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    verdicts = {
        name: judge(name, make_cases, options.samples, not options.digests)
        for name, make_cases in entries(everything=options.only is not None)
        if re.search(options.only or "", name)
    }
    json.dump(verdicts, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
