"""torch.distributions under `invariant` and `seeded`, and a forecaster that samples from them."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.distributions as D
import torch.nn.functional as F
from pytorch.compiling import Call, assert_same_run, twins
from reference import distributions as reference
from reference import streams
from scipy import stats
from torch import nn
from variation import ISAS, using

import samebits as sb
import samebits.torch as sbt

IDS = torch.tensor([2**40, -7, 3, 11])
NOTHING = nn.Identity()
LAWS = {
    "gamma": lambda a: D.Gamma(a, 2.0),
    "chi2": D.Chi2,
    "student": lambda a: D.StudentT(a, 1.0, 2.0),
    "beta": lambda a: D.Beta(a, 2.0),
    "dirichlet": lambda a: D.Dirichlet(torch.stack([a, a * 2, a + 1], -1)),
    "fisher": lambda a: D.FisherSnedecor(a, 5.0),
    "poisson": D.Poisson,
    "negative binomial": lambda a: D.NegativeBinomial(a, 0.75),
    "binomial": lambda a: D.Binomial((a * 4).ceil(), 0.25),
}
OPS = {
    "_standard_gamma": torch._standard_gamma,
    "_sample_dirichlet": torch._sample_dirichlet,
    "poisson": torch.poisson,
    "binomial": lambda a, **options: torch.binomial(a, torch.full_like(a, 0.3), **options),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def sizes(*shape):
    return torch.from_numpy(np.random.default_rng(0).lognormal(1, 1.5, shape)).float()


def seeded(rows=IDS, **options):
    return sbt.seeded(NOTHING, 1, step=7, rows=rows, **options)


@pytest.mark.parametrize("samples", [(), (1,), (3,), (2, 5)])
@pytest.mark.parametrize("name", LAWS)
def test_a_row_draws_the_same_in_any_batch(name, samples):
    def draw(part, block):
        torch.manual_seed(0)
        with block:
            return LAWS[name](sizes(4, 6)[part]).sample(samples).movedim(len(samples), 0)

    everyone = [0, 1, 2, 3]
    whole = draw(everyone, seeded())
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())
    for part in ([2], [3, 1, 0] if samples != (3,) else [3, 1]):
        assert torch.equal(draw(part, seeded(IDS[part])), whole[part])
    assert not torch.equal(draw(everyone, seeded(IDS + 1)), whole)
    assert not torch.equal(draw([2], nullcontext()), draw(everyone, nullcontext())[[2]])


@pytest.mark.parametrize("block", [sbt.invariant, lambda: seeded(range(2000))])
def test_the_laws_that_torch_builds_on_them_fit(block):
    a, uniform = torch.full((2000, 5), 3.0, dtype=torch.float64), np.random.default_rng(0).random(10_000)
    for name, law in {
        "chi2": stats.chi2(3),
        "student": stats.t(3, 1, 2),
        "beta": stats.beta(3, 2),
        "fisher": stats.f(3, 5),
        "negative binomial": stats.nbinom(3, 0.25),
        "binomial": stats.binom(12, 0.25),
    }.items():
        with block():
            x = LAWS[name](a).sample().flatten().numpy()
        levels = law.cdf(x) - (uniform * law.pmf(x) if "binomial" in name else 0)
        assert stats.kstest(levels, "uniform").pvalue > 1e-3, name


def test_tickets_are_a_streams_words_or_the_generators():
    rates = sizes(4, 3).double()
    with seeded():
        first, second = torch.poisson(rates), torch._standard_gamma(rates + 1)
    with sbt.invariant():
        third = torch.poisson(rates)
    words = torch.empty(4, 3, dtype=torch.int64).random_(generator=torch.Generator().manual_seed(0))
    for i, j in np.ndindex(4, 3):
        rate, origin, place = rates[i, j].item(), (1, "", 7, 0), (IDS[i].item(), j)
        assert first[i, j] == reference.poisson(streams.word(origin, "poisson", 64, place), rate)
        assert second[i, j] == reference.gamma(streams.word(origin, "gamma", 64, place), rate + 1)
        assert third[i, j] == reference.poisson(words[i, j].item(), rate)


@pytest.mark.parametrize("name", OPS)
def test_a_seed_gives_the_same_bits_in_any_setting(name):
    def draw(x):
        torch.manual_seed(5)
        with sbt.invariant():
            return OPS[name](x)

    x = sizes(150, 200)
    whole = draw(x)
    for isa in ISAS:
        with using(isa=isa, threads=3):
            assert torch.equal(draw(x.T.contiguous().T), whole)
    with seeded():
        assert torch.equal(OPS[name](x, generator=torch.Generator().manual_seed(5)), whole)
    for other in (x[0, 0], x[:0], x[:, :0], x.bfloat16(), x.clamp(max=99).half()):
        assert (draw(other).shape, draw(other).dtype) == (other.shape, other.dtype)


@pytest.mark.parametrize("name", LAWS)
def test_log_prob_and_its_gradient_agree_with_stock(name):
    def score():
        a = sizes(4, 6).double().requires_grad_()
        found = LAWS[name](a).log_prob(x)
        return found, torch.autograd.grad(found.sum(), a, allow_unused=True)[0]

    x = LAWS[name](sizes(4, 6).double()).sample()
    with sbt.invariant():
        ours = score()
    torch.testing.assert_close(ours, score())


@pytest.mark.parametrize(
    ("name", "mean"), [("gamma", lambda a: a / 2), ("beta", lambda a: a / (a + 2)), ("chi2", lambda a: a)]
)
def test_rsample_gradients_follow_the_row_and_average_to_that_of_the_mean(name, mean):
    def slopes(part):
        a = torch.tensor([0.3, 1.0, 4.0, 90.0])[part].requires_grad_()
        with seeded(IDS[part]):
            return torch.autograd.grad(LAWS[name](a).rsample((20_000,)).mean(0).sum(), a)[0]

    whole, a = slopes([0, 1, 2, 3]), torch.tensor([0.3, 1.0, 4.0, 90.0], requires_grad=True)
    assert torch.equal(slopes([2]), whole[[2]])
    torch.testing.assert_close(whole, torch.autograd.grad(mean(a).sum(), a)[0], rtol=0.05, atol=0)


@pytest.mark.parametrize("block", [sbt.invariant, lambda: seeded(layouts={"": "shared"})])
def test_bad_parameters_do_as_on_stock(block):
    inf, nan = math.inf, math.nan
    counts, chances = torch.tensor(
        [[0, 0.5], [-3, 0.5], [9, -1], [9, 0], [9, 1], [9, 2], [9, nan], [inf, 0], [inf, 1]]
    ).T
    for draw in (
        lambda: torch._standard_gamma(torch.tensor([0, -0.0, -1, -7, -inf, inf, nan])),
        lambda: torch._sample_dirichlet(torch.tensor([[0, 0], [0, 2], [nan, 2], [inf, 2], [-5, 2]])),
        lambda: torch.poisson(torch.tensor([0, -0.0])),
        lambda: torch.binomial(counts, chances),
    ):
        with block():
            ours = draw()
        torch.testing.assert_close(ours, draw(), equal_nan=True, rtol=0, atol=0)
    for bad in (
        lambda: torch.poisson(torch.tensor([1, -1.0])),
        lambda: torch.poisson(torch.tensor([1, nan])),
        lambda: torch.poisson(torch.tensor([1])),
        lambda: torch.binomial(torch.ones(2), torch.ones(3)),
    ):
        for each in (block, nullcontext):
            with each(), pytest.raises(RuntimeError):
                bad()
    with block():  # stock may never end on these, or gives what an integer overflows to
        assert (torch.poisson(torch.full((9,), inf)) == inf).all()
        assert torch.binomial(torch.tensor([nan, inf] * 5), torch.tensor(0.3)).isnan().all()


@pytest.mark.parametrize("name", OPS)
def test_a_program_that_allowed_a_draw_keeps_stocks_values(name):
    def draw():
        torch.manual_seed(5)
        a = sizes(4, 6).requires_grad_(name == "_standard_gamma")
        x = OPS[name](a)
        return x.tolist(), a.requires_grad and torch.autograd.grad(x.sum(), a)[0].tolist()

    for inner in (nullcontext, seeded):
        with sbt.invariant(allow=[name, "_standard_gamma_grad"]) as block, inner():
            allowed = draw()
        assert allowed == draw() and block.stock_ops
    with sbt.invariant():
        assert draw() != allowed


@pytest.mark.parametrize("name", ["student", pytest.param("beta", marks=pytest.mark.slow)])
def test_a_compiled_model_has_eagers_bits(name):
    def forward(model, x):
        a = F.softplus(model.head(x))
        return LAWS[name](a).rsample() + torch.poisson(a.detach())

    def run(model):
        y = model(sizes(4, 3))
        y.sum().backward()
        return y

    with sbt.invariant():
        assert_same_run(run, twins(Call(forward, head=nn.Linear(3, 2))))


def test_as_many_samples_as_rows_need_a_layout():
    a = sizes(4)
    with seeded(), pytest.raises(sb.UnsupportedError, match='"sample row"'):
        D.Poisson(a).sample((4,))
    with seeded(layouts={"": "sample row"}):
        whole = D.StudentT(a).sample((4,))
    with seeded(IDS[1:]):
        assert torch.equal(D.StudentT(a[1:]).sample((4,)), whole[:, 1:])
    with seeded(), pytest.warns(UserWarning, match="takes axis 0"):
        noise = D.Normal(torch.zeros(4), 1.0).sample((4,))
    assert np.array_equal(noise, sb.random.Stream(1).normal("", (4, 4), step=7, rows=IDS))


@pytest.mark.parametrize(("positions", "advice"), [(None, 'declare "row"'), ([4, 5, 6, 7], "filter this")])
def test_the_warnings_advice_for_a_prior_keeps_its_bits(positions, advice):
    prior = D.Normal(torch.zeros(4, 2), 1.0)
    with seeded(positions=positions):
        expected = torch.randn(4, 4, 2)
    with seeded(positions=positions), pytest.warns(UserWarning, match=f"^seeded takes axis 0.*{advice}"):
        assert torch.equal(prior.sample((4,)), expected)
    with seeded(positions=positions, layouts={"": "row"}):
        assert torch.equal(prior.sample((4,)), expected) == (positions is None)


def test_a_distribution_with_no_batch_shape_draws_by_row():
    class Bare(D.Distribution):
        def __init__(self):
            pass

        def sample(self, sample_shape=()):
            return torch.randn(*sample_shape, 2)

    with seeded():
        assert np.array_equal(Bare().sample((4,)), sb.random.Stream(1).normal("", (4, 2), step=7, rows=IDS))


def test_a_layout_for_copies_has_to_name_the_samples():
    a = sizes(8)
    with seeded(layouts={"": "(row copy)"}), pytest.raises(sb.UnsupportedError, match="holds samples"):
        D.Poisson(a).sample((8,))
    with seeded(layouts={"": "sample (row copy)"}):
        whole = D.Poisson(a).sample((8,))
    with seeded(IDS[1:], layouts={"": "sample (row copy)"}):
        assert torch.equal(D.Poisson(a[2:]).sample((8,)), whole[:, 2:])


def test_a_prior_gives_each_row_a_sample_and_one_vector_is_shared():
    def draw(rows):
        with seeded(rows):
            each = D.Gamma(sizes(5), 1.0).sample((len(rows),)), D.Beta(2.0, 3.0).sample((len(rows),))
            return *each, D.Beta(2.0, 3.0).sample(), D.Dirichlet(sizes(4)).sample()

    whole, part = draw(IDS), draw(IDS[2:])
    assert all(torch.equal(a[2:], b) for a, b in zip(whole[:2], part[:2], strict=True))
    assert all(map(torch.equal, whole[2:], part[2:]))


def test_classes_keep_their_rows_first():
    logits = torch.randn(4, 4)
    with seeded():
        whole = D.Categorical(logits=logits).sample((4,))
    with seeded(IDS[1:]):
        assert torch.equal(D.Categorical(logits=logits[1:]).sample((4,)), whole[:, 1:])


class DeepAR(nn.Module):
    """Feeds each path's draw back in, so one changed draw changes all that follow."""

    def __init__(self, law):
        super().__init__()
        self.law, self.rnn, self.head = law, nn.LSTM(1, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, past, paths=4, horizon=5):
        output, state = self.rnn(past.asinh()[..., None])
        output = output[:, -1:].repeat_interleave(paths, 0)
        state, future = [part.repeat_interleave(paths, 1) for part in state], []
        for _ in range(horizon):
            future.append(self.law(*F.softplus(self.head(output)).unbind(-1)).sample())
            output, state = self.rnn(future[-1].asinh()[..., None], state)
        return torch.cat(future, 1).unflatten(0, (-1, paths))


@pytest.mark.parametrize(
    "law", [lambda a, b, c: D.StudentT(a + 2, b, c), lambda a, b, c: D.NegativeBinomial(a * 9, logits=b)]
)
def test_a_series_gets_the_same_paths_alone_and_in_any_batch(law):
    model, past = DeepAR(law).eval(), sizes(4, 12)

    def paths(part, block=sbt.seeded):
        torch.manual_seed(0)
        with torch.no_grad(), block(model, 1, step=7, rows=IDS[part], layouts={"": "(row copy)"}):
            return model(past[part])

    def stock(*_, **__):
        return nullcontext()

    whole = paths([0, 1, 2, 3])
    assert len(set(map(sb.digest, whole.flatten(0, 1)))) == 16
    for part in ([0], [3], [2, 0], [3, 2, 1, 0]):
        assert torch.equal(paths(part), whole[part])
    assert not torch.equal(paths([3], stock), paths([0, 1, 2, 3], stock)[[3]])
