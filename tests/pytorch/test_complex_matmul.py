"""Complex products, and the Fourier blocks that are made of them."""

import copy

import numpy as np
import pytest
import torch
from bits import assert_same_bits, same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch.support import normal, own_threads
from torch import nn

import samebits as sb
import samebits.torch as sbt


def values(*shape, dtype=torch.float32):
    return torch.complex(normal(*shape, dtype=dtype), normal(*shape, dtype=dtype))


def parts(z):
    return torch.view_as_real(z.resolve_conj()) if z.is_complex() else z


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(0, 19)] * 3), st.sampled_from([torch.float32, torch.float64]), st.booleans())
def test_a_product_is_four_real_ones(sizes, dtype, conjugate):
    a, b = values(*sizes[:2], dtype=dtype), values(*sizes[1:], dtype=dtype)
    a = a.conj() if conjugate else a
    with sbt.invariant():
        got = a @ b
    x, y = a.resolve_conj().numpy(), b.numpy()
    assert_same_bits(got.real, sb.matmul(x.real, y.real) - sb.matmul(x.imag, y.imag))
    assert_same_bits(got.imag, sb.matmul(x.real, y.imag) + sb.matmul(x.imag, y.real))
    np.testing.assert_allclose(got, x.astype(complex) @ y, rtol=0, atol=100 * torch.finfo(dtype).eps)


def test_every_spelling_has_the_same_bits():
    a, b, bias, zeros = values(5, 37), values(37, 3), values(3), values(5, 3) * 0
    with sbt.invariant():
        expected = a @ b
        spellings = [
            torch.bmm(a[None], b[None])[0],
            torch.stack([a.mv(column) for column in b.T], 1),
            torch.stack([row.dot(column) for row in a for column in b.T]).view(5, 3),
            torch.stack([row.conj_physical().vdot(column) for row in a for column in b.T]).view(5, 3),
            torch.einsum("ik,kj->ij", a, b),
            (b.mH @ a.mH).mH,
            torch.cat([zeros, a, zeros], 1) @ torch.cat([values(3, 3), b, values(3, 3)]),
            torch.addmm(zeros * torch.nan, a, b, beta=0),
            torch.addbmm(zeros, a[None], b[None]),
        ]
        for got in spellings:
            assert_same_bits(parts(got), parts(expected))
        assert_same_bits(parts(nn.functional.linear(a, b.T, bias)), parts(expected + bias))
        assert_same_bits(
            parts(torch.addmm(bias, a, b, beta=2j, alpha=0.3)), parts(expected * 0.3 + bias * 2j)
        )
    assert not same_bits(parts(a @ b), parts(expected))


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z @ z,
        lambda z: z @ z.real.T,
        lambda z: z.real @ z.T,
        lambda z: z @ z.T.cdouble(),
        lambda z: torch.addmm(z, z, z.T),
        lambda z: torch.addmm(z.real[:, :2], z, z.T),
        lambda z: z.dot(z),
    ],
)
def test_a_misfit_raises_as_on_stock(call):
    z = values(2, 3)
    with pytest.raises(RuntimeError):
        call(z)
    with pytest.raises(RuntimeError) as error, sbt.invariant():
        call(z)
    assert not isinstance(error.value, sb.UnsupportedError)


def test_tanh_is_accurate_near_zero_and_near_poles_and_never_overflows():
    real, imaginary = (
        torch.tensor([0, 1e-20, -1e-3, 0.7, 9, -40, 1e30]),
        torch.tensor([0, 1e-9, 1.5707964, -4]),
    )
    z = torch.complex(real[:, None], imaginary)
    with sbt.invariant():
        got = z.tanh()
    torch.testing.assert_close(parts(got), parts(z.cdouble().tanh()).float(), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("draw", [torch.randn, lambda n, dtype: torch.empty(n, dtype=dtype).uniform_(-1, 2)])
def test_a_seed_gives_stocks_draws_within_rounding(draw):
    with torch.random.fork_rng(), sbt.invariant():
        ours = draw(37, dtype=torch.complex64)
    torch.testing.assert_close(ours, draw(37, dtype=torch.complex64))


class FourierBlock(nn.Module):
    """As FEDformer's: attention among the lowest modes, and then a complex matrix for each mode."""

    def __init__(self, heads=2, depth=8, modes=5):
        super().__init__()
        self.modes = modes
        self.project = nn.Linear(7, 2 * heads * depth)
        self.weights = nn.Parameter(torch.rand(heads, depth, depth, modes, dtype=torch.complex64) / depth)

    def forward(self, x):
        series = self.project(x).unflatten(2, (2, *self.weights.shape[:2])).permute(2, 0, 3, 4, 1)
        q, k = torch.fft.rfft(series / 16)[..., : self.modes]
        mixed = torch.einsum("bhxy,bhey->bhex", torch.einsum("bhex,bhey->bhxy", q, k).tanh(), k)
        spectrum = q.new_zeros(*q.shape[:-1], x.shape[1] // 2 + 1)
        for mode in range(self.modes):
            spectrum[..., mode] = torch.einsum("bhi,hio->bho", mixed[..., mode], self.weights[..., mode])
        return torch.fft.irfft(spectrum, x.shape[1])


def trained(model, x):
    """The result, the input's gradient and the complex weights'."""
    x = x.clone().requires_grad_()
    y = model(x)
    return [y, *map(parts, torch.autograd.grad(y, [x, model.weights], y.detach()))]


def test_a_fourier_block_is_invariant_forward_and_backward():
    model, x = FourierBlock(), normal(9, 24, 7)
    wrapped = sbt.wrap(copy.deepcopy(model))
    together, stock = trained(wrapped, x), trained(model, x)
    for got, expected in zip(together, stock, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-5 * expected.abs().max().item())
    for alone, got in zip(trained(wrapped, x[4:5])[:2], together, strict=False):
        assert_same_bits(alone, got[4:5])
    with own_threads(3):
        for again, got in zip(trained(wrapped, x), together, strict=True):
            assert_same_bits(again, got)
    with torch.inference_mode():
        assert_same_bits(wrapped(x), together[0])
    assert not same_bits(model(x[4:5]), stock[0][4:5])


def test_a_compiled_fourier_block_has_the_bits_of_wrap():
    model, x = FourierBlock(modes=1), normal(3, 8, 7)
    with torch.no_grad():
        assert_same_bits(sbt.compile(model)(x), sbt.wrap(model)(x))


def test_a_program_that_allows_the_product_keeps_stocks_bits_for_complex_numbers_alone():
    z = values(9, 37)
    with sbt.invariant():
        ours, real = z @ z.mH, z.real @ z.imag.T
    with sbt.invariant(allow=["mm"]) as block:
        allowed = z @ z.mH
        assert_same_bits(z.real @ z.imag.T, real)
    assert block.stock_ops == {"mm": 1}
    assert_same_bits(parts(allowed), parts(z @ z.mH))
    assert not same_bits(parts(allowed), parts(ours))
