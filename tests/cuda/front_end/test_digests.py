"""The selftest's torch cases give the digest file's lines on CUDA tensors."""

from contextlib import nullcontext

import pytest
from cuda.front_end.support import without_synchronisation

from samebits import _selftest
from samebits._selftest import digests
from samebits._selftest.torch_family import on_device

KNOWN = digests.read(digests.PATH)
CASES = [case for case in _selftest.cases_of("torch") if case.is_available and not case.is_cpu_only]
_QUICK = {"torch/shortcut/linear", "torch/gradient/matmul/bmm", "torch/no_gradient/to_integers"}
# The cases that read values on the host, themselves or through an op that docs/pytorch.md lists.
_WAITING = """
    allclose bincount cdist ctc embedding_renorm euclidean gradient_tree grouped_mm_offsets histc
    multilabel_margin packed_lstm pdist positions rrelu trace unique unique_plain
    binomial dirichlet gamma poisson samples_first
    cholesky eigh inv lstsq lu lu_solve matrix_exp old_cholesky pinv solve svd
"""


@pytest.mark.parametrize(
    "case", [pytest.param(c, id=c.name, marks=() if c.name in _QUICK else pytest.mark.slow) for c in CASES]
)
def test_a_case_has_its_digest(case):
    on_gpu = on_device(case, "cuda")
    assert on_gpu.digest() == KNOWN[digests.line_for(case, KNOWN)]
    with nullcontext() if case.name.rpartition("/")[2] in _WAITING.split() else without_synchronisation():
        results = on_gpu.results()
    # The mean loss of `distributed.backward`, and the sizes of a packed sequence, belong on the host.
    assert all(getattr(x, "is_cuda", True) for x in results) or case.name.endswith(("_tree", "_packed"))


def test_the_selftest_checks_a_device(monkeypatch):
    case = next(case for case in CASES if case.name == "torch/shortcut/linear")
    monkeypatch.setattr(_selftest, "cases_of", lambda part: [case])
    assert _selftest.check("torch", {case.name: KNOWN[case.name]}, "cuda") == (1, {}, [])
    assert _selftest.check("torch", {case.name: "0" * 16}, "cuda").failures == {case.name: "differs on cuda"}
