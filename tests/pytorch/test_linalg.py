"""torch's linear algebra. tests/coverage also compares it with stock, on torch's own samples."""

import math
import warnings

import numpy as np
import pytest
import torch
from bits import assert_same_bits, same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch.compiling import Call, layout
from pytorch.support import needs_scripting, normal, own_threads
from torch import linalg
from torch.distributions import LowRankMultivariateNormal, MultivariateNormal, kl_divergence
from torch.utils._pytree import tree_leaves

import samebits as sb
import samebits.torch as sbt
from samebits._ops import spectral

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:UserWarning")
full_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])


def definite(a):
    return a @ a.mT + torch.eye(a.shape[-1])


def right_side(a):
    return a.flip(-2)[..., :2] * a[..., :1]


def reflectors(a):
    return a[..., :-2], a[..., 0, :-2].abs() / 4


# Each takes a square matrix, or a stack of them.
FUNCTIONS = {
    "solve": lambda a: linalg.solve(a, right_side(a)),
    "solve_vector": lambda a: linalg.solve(a, right_side(a)[..., 0]),
    "solve_right": lambda a: linalg.solve_ex(a, right_side(a).mT, left=False),
    "inv": linalg.inv,
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "logdet": lambda a: definite(a).logdet(),
    "lu": lambda a: linalg.lu(a[..., 1:, :]),
    "lu_unpack": lambda a: torch.lu_unpack(*linalg.lu_factor(a[..., 1:])),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(a), right_side(a), adjoint=True),
    "cholesky": lambda a: linalg.cholesky(definite(a), upper=True),
    "cholesky_solve": lambda a: torch.cholesky_solve(right_side(a), definite(a).tril()),
    "cholesky_inverse": lambda a: torch.cholesky_inverse(definite(a).tril()),
    "triangular_solve": lambda a: torch.triangular_solve(right_side(a), definite(a), transpose=True),
    "lstsq": lambda a: linalg.lstsq(a[..., 2:], right_side(a), driver="gelsd"),
    "geqrf": lambda a: torch.geqrf(a.detach()),
    "householder_product": lambda a: linalg.householder_product(*reflectors(a)),
    "ormqr": lambda a: torch.ormqr(*reflectors(a), right_side(a)),
    "eigh": linalg.eigh,
    "eigvalsh": lambda a: linalg.eigvalsh(a, "U"),
    "svd": lambda a: linalg.svd(a[..., 1:], full_matrices=False),
    "svdvals": linalg.svdvals,
    "pinv": lambda a: linalg.pinv(a[..., 1:]),
    "pinv_hermitian": lambda a: linalg.pinv(definite(a), hermitian=True),
    "matrix_rank": lambda a: linalg.matrix_rank(a, rtol=0.3),
    "matrix_power": lambda a: linalg.matrix_power(a, -3),
    "matrix_exp": linalg.matrix_exp,
    "nuclear_norm": lambda a: linalg.matrix_norm(a, "nuc"),
    "cond": lambda a: [linalg.cond(a), linalg.cond(a.detach(), 1)],
}


def with_gradient(function, a):
    a = a.detach().requires_grad_()
    results = tree_leaves(function(a))
    ends = [y for y in results if y.requires_grad]
    return [*results, *(torch.autograd.grad(ends, a, [y.detach() + 1 for y in ends]) if ends else ())]


def assert_all_same(got, expected):
    for mine, theirs in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        assert_same_bits(mine, theirs)


@full_floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_matrix_has_one_result_and_gradient(name, dtype):
    """Alone or in a stack, in any layout, on any threads, and whether or not a gradient is wanted."""
    function, stack = FUNCTIONS[name], normal(4, 7, 7, dtype=dtype)
    stack[0] *= 5
    with sbt.invariant():
        alone = with_gradient(function, stack[2])
        with own_threads(3):
            assert_all_same([y[2] for y in with_gradient(function, stack)], alone)
        assert_all_same([y[0] for y in with_gradient(function, stack[2:3])], alone)
        assert_all_same(with_gradient(function, stack[2].mT.contiguous().mT), alone)
        for grad_mode in (torch.no_grad, torch.inference_mode):
            with grad_mode():
                results = tree_leaves(function(stack[2]))
            assert_all_same(results, alone[: len(results)])


def test_on_stock_the_layout_and_the_wish_for_a_gradient_move_bits():
    a = normal(37, 37)
    assert not same_bits(linalg.svdvals(a), linalg.svdvals(a.clone().requires_grad_()))
    assert not same_bits(*(with_gradient(linalg.slogdet, x)[-1] for x in (a, a.mT.contiguous().mT)))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(1, 21), st.integers(1, 21), st.sampled_from([torch.float32, torch.float64]))
def test_the_bits_are_those_of_the_numpy_functions(rows, columns, dtype):
    a, b, square = (normal(2, rows, size, dtype=dtype) for size in (columns, 3, rows))
    calls = [
        *[(name, square) for name in ("inv", "det", "slogdet", "eigh")],
        *[(name, a) for name in ("svd", "pinv", "qr")],
        ("solve", square, b),
        ("cholesky", definite(square)),
    ]
    with sbt.invariant():
        for name, *arguments in calls:
            expected = getattr(sb.linalg, name)(*(x.numpy() for x in arguments))
            assert_all_same(getattr(linalg, name)(*arguments), expected)
        found = linalg.lstsq(a[0], b[0], driver="gelsd")
    solution, _, rank, values = sb.linalg.lstsq(a[0].numpy(), b[0].numpy())
    assert_all_same([found.solution, found.singular_values], [solution, values])
    assert found.rank == rank


def test_only_linalg_qr_is_the_twin_with_long_chains():
    a = normal(300, 3, dtype=torch.float64)
    with sbt.invariant():
        twin, basis = linalg.qr(a), linalg.householder_product(*torch.geqrf(a))
    assert_all_same(twin, spectral.qr(a.numpy(), long_chains=True))
    assert_same_bits(basis, sb.linalg.qr(a.numpy()).Q)
    assert not same_bits(twin.Q, basis)


@pytest.mark.parametrize("rcond", [-1.0, 0.0, 0.5, 1.0, 2.0])
def test_gelsd_reads_its_tolerance_as_on_stock(rcond):
    a, b = torch.diag(torch.tensor([1, 0.25, 1e-20])), torch.ones(3, 1)
    with sbt.invariant():
        ours = linalg.lstsq(a, b, rcond, driver="gelsd")
    torch.testing.assert_close(ours, linalg.lstsq(a, b, rcond, driver="gelsd"))


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"eigh", "svd"}))
def test_results_gradients_and_strides_are_stocks(name):
    a = normal(2, 6, 6, dtype=torch.float64)
    with sbt.invariant():
        ours = with_gradient(FUNCTIONS[name], a)
    stock = with_gradient(FUNCTIONS[name], a)
    torch.testing.assert_close(ours, stock, rtol=1e-9, atol=1e-9)
    if name not in ("solve_vector", "lstsq"):  # stock's lie across the stack, or in a larger buffer
        assert [layout(y) for y in ours[:-1]] == [layout(y) for y in stock[:-1]]


@pytest.mark.parametrize("name", ["det", "slogdet", "solve", "eigh", "svd"])
def test_forward_and_second_derivatives_are_right(name):
    a = normal(3, 3, dtype=torch.float64).requires_grad_()

    def function(a):
        return FUNCTIONS[name](a + a.mT if name == "eigh" else a)

    with sbt.invariant():
        assert torch.autograd.gradcheck(function, a, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, a, fast_mode=True)


def outcome(function, *arguments):
    """The class of the error; or else the results' shapes, dtypes and integers."""
    try:
        results = tree_leaves(function(*arguments))
    except Exception as error:
        return RuntimeError if type(error) is NotImplementedError else type(error)
    return [(y.shape, y.dtype, None if y.is_floating_point() else y.tolist()) for y in results]


SINGULAR = torch.tensor([[4.0, 2, 0], [2, 1, 0], [0, 0, 1]])
AWKWARD = {
    "singular": SINGULAR,
    "singular in a stack": torch.stack([torch.eye(3), SINGULAR]),
    "zeros": torch.zeros(3, 3),
    "indefinite": torch.tensor([[1.0, 0, 0], [0, 2, 4], [0, 4, 1]]),
    "NaN": torch.full((3, 3), math.nan),
    "no rows": torch.zeros(0, 0),
    "no matrices": torch.zeros(0, 3, 3),
    "tall": torch.eye(4, 3),
    "no columns": torch.zeros(2, 3, 0),
    "vector": torch.ones(3),
    "integers": torch.eye(3, dtype=torch.int64),
    "float16": torch.eye(3, dtype=torch.float16),
}
OF_ONE_MATRIX = """
    inv inv_ex cholesky cholesky_ex det slogdet lu lu_factor lu_factor_ex eigh eigvalsh svd svdvals pinv
    matrix_rank matrix_exp cond
"""
CHECKED = {
    **{name: getattr(linalg, name) for name in OF_ONE_MATRIX.split()},
    "solve": lambda a: linalg.solve(a, a),
    "solve_ex": lambda a: linalg.solve_ex(a, a),
    "checked solve_ex": lambda a: linalg.solve_ex(a, a, check_errors=True),
    "old cholesky": torch.cholesky,
    "cholesky_inverse": torch.cholesky_inverse,
    "cholesky_solve": lambda a: torch.cholesky_solve(a, a),
    "triangular_solve": lambda a: torch.triangular_solve(a, a),
    "geqrf": torch.geqrf,
    **{
        driver: lambda a, driver=driver: linalg.lstsq(a, a.new_ones(*a.shape[:-1], 2), driver=driver)
        for driver in ("gelsd", "gelss")
    },
}


@pytest.mark.parametrize("name", CHECKED)
def test_awkward_matrices_end_as_on_stock(name):
    with sbt.invariant():
        ours = {kind: outcome(CHECKED[name], a) for kind, a in AWKWARD.items()}
    stock = {kind: outcome(CHECKED[name], a) for kind, a in AWKWARD.items()}
    if name.startswith("gels"):  # stock's is an internal assert, whose class is this one's base
        stock["NaN"] = linalg.LinAlgError
    assert ours == stock


@pytest.mark.parametrize(
    "call",
    [
        lambda a, pivots: linalg.solve(a, a.double()),
        lambda a, pivots: linalg.solve(a, a[1:]),
        lambda a, pivots: linalg.solve(a, a[0], left=False),
        lambda a, pivots: linalg.solve(a.expand(2, 3, 3), a.expand(4, 3, 3)),
        lambda a, pivots: linalg.lu_factor(a, pivot=False),
        lambda a, pivots: linalg.lu_solve(a, pivots - 1, a),
        lambda a, pivots: linalg.lu_solve(a, pivots + 1, a),
        lambda a, pivots: linalg.lu_solve(a, pivots.long(), a),
        lambda a, pivots: linalg.lu_solve(a, pivots[1:], a),
        lambda a, pivots: torch.lu_unpack(a, pivots + 1),
        lambda a, pivots: torch.lu_unpack(a, pivots.long()),
        lambda a, pivots: linalg.eigh(a, "X"),
        lambda a, pivots: linalg.svd(a, driver="gesvd"),
        lambda a, pivots: linalg.lstsq(a, a, driver="other"),
        lambda a, pivots: linalg.lstsq(a, a[1:]),
        lambda a, pivots: linalg.lstsq(a[None], a[0]),
        lambda a, pivots: linalg.householder_product(a[1:], a[0, 1:]),
        lambda a, pivots: linalg.householder_product(a[:, 1:], a[0]),
        lambda a, pivots: torch.ormqr(a, a[0], a[1:]),
    ],
)
def test_bad_arguments_raise_as_on_stock(call):
    arguments = torch.eye(3), torch.tensor([1, 2, 3], dtype=torch.int32)
    with sbt.invariant():
        ours = outcome(call, *arguments)
    assert ours is outcome(call, *arguments) is RuntimeError


@pytest.mark.parametrize("name", ["solve_right", "det", "slogdet", "lu", "geqrf", "matrix_exp"])
@pytest.mark.parametrize("fault", [math.nan, math.inf, 0])
def test_a_bad_matrix_leaves_its_neighbours_alone(name, fault):
    stack = normal(3, 5, 5)
    stack[1, :, 0] = fault
    with sbt.invariant():
        together, alone = (with_gradient(FUNCTIONS[name], a) for a in (stack, stack[2]))
    assert_all_same([y[2] for y in together], alone)


@pytest.mark.parametrize("scale", [1e-9, 0.1, 1, 300])
def test_the_exponential_of_a_skew_matrix_is_its_rotation(scale):
    basis = linalg.qr(normal(2, 2, dtype=torch.float64)).Q
    turn, cos, sin = torch.tensor([[0, -1], [1, 0]]).double(), math.cos(scale), math.sin(scale)
    with sbt.invariant():
        got = linalg.matrix_exp(basis @ turn @ basis.T * scale)
    expected = basis @ (cos * torch.eye(2).double() + sin * turn) @ basis.T
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-15 * (1 + scale))


class Forecast(torch.nn.Module):
    """The losses of a head that predicts a normal distribution, in each of the ways to give one."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(19, 5 * 6)

    def forward(self, x):
        mean, factor = self.head(x).unflatten(1, (5, 6)).split([1, 5], 2)
        mean, matrix, target = mean[..., 0], definite(factor), x[:, :5]
        first, second = MultivariateNormal(mean, matrix), MultivariateNormal(-mean, precision_matrix=matrix)
        third = LowRankMultivariateNormal(mean, factor[..., :2], mean.exp())
        losses = [each.log_prob(target) for each in (first, second, third)]
        return torch.stack([*losses, kl_divergence(first, second), first.precision_matrix[:, 0, 1]], 1)


def test_a_multivariate_normal_is_invariant_under_wrap():
    model, x = Forecast(), normal(9, 19)
    together, stock = with_gradient(sbt.wrap(model), x), with_gradient(model, x)
    assert_all_same(with_gradient(sbt.wrap(model), x[4:5]), [y[4:5] for y in together])
    for got, expected in zip(together, stock, strict=True):
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())
    assert not same_bits(model(x[4:5]), stock[0][4:5])


def test_compile_has_the_bits_of_wrap():
    model = Call(lambda self, a: [a.det(), linalg.solve(a * 2, a.exp()), linalg.svdvals(a), a.matrix_exp()])
    a = normal(2, 4, 4)
    assert_all_same(*(with_gradient(cover(model), a) for cover in (sbt.compile, sbt.wrap)))


@needs_scripting
def test_a_script_cannot_take_a_determinants_gradient_by_layout():
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.CompilationUnit("def f(a):\n    return torch.linalg.det(a)\n").f
    a = normal(5, 5)
    with sbt.invariant():
        assert_same_bits(scripted(a), linalg.det(a))
        with pytest.raises(RuntimeError, match="TorchScript"):  # the interpreter drops the reason
            scripted(a.requires_grad_())


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("det", {"linalg_det": 1, "linalg_lu_solve": 1}),
        ("slogdet", {"linalg_slogdet": 1, "linalg_lu_solve": 1}),
        ("solve", {"linalg_solve_ex": 1, "linalg_lu_solve": 1}),
        ("svdvals", {"linalg_svd": 1}),
        ("eigvalsh", {"linalg_eigh": 1}),
        ("matrix_power", {"linalg_inv_ex": 1}),
        ("pinv", {"linalg_pinv": 1}),
        ("matrix_exp", {"linalg_matrix_exp": 2}),
    ],
)
def test_a_program_that_allows_an_op_keeps_stocks_bits_and_its_counts(name, counts):
    a = normal(19, 19)
    with sbt.invariant(allow=list(counts)) as block:
        allowed = with_gradient(FUNCTIONS[name], a)
    with sbt.invariant():
        ours = with_gradient(FUNCTIONS[name], a)
    if name != "matrix_power":  # whose products have always been ours
        assert_all_same(allowed[:-1], with_gradient(FUNCTIONS[name], a)[:-1])
    assert block.stock_ops == counts
    assert not same_bits(allowed[-2], ours[-2])
    with sbt.invariant(allow=list(counts)) as block, torch.no_grad():
        assert_all_same(FUNCTIONS[name](a), allowed[:-1])
    assert block.stock_ops == {next(iter(counts)): 1}
