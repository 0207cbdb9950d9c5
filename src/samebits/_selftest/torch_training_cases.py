"""What a training run depends on besides the ops: noise, the order of rows, the gradient tree, optimisers."""

from functools import partial
from typing import Any

from samebits._selftest.torch_family import by_release, forward

# isort: split
import torch
import torch.nn.functional as F
from torch import nn

from samebits._selftest.case import Case, Recipe
from samebits._selftest.inputs import FLOATS, FULL_FLOATS, Inputs
from samebits.torch import data, distributed, rnn, seeded

aten = torch.ops.aten

# Not float16: torch's cast to it from float64 differs between x86-64 and Arm.
_DRAWN = tuple(dtype for dtype in FLOATS if dtype != "float16")
_ROWS = [70, -1, 2**40]

_DRAWS: dict[str, Recipe] = {
    "dropout": lambda a: [F.dropout(a, 0.3), F.dropout1d(a, 0.3), F.alpha_dropout(a, 0.3, True)],
    "native_dropout": lambda a: torch.native_dropout(a, 0.3, True),
    "rand": lambda a: [
        torch.rand(a.shape, dtype=a.dtype, device=a.device),
        torch.rand_like(a),
        a.uniform_(-0.25, 1.75),
    ],
    "randn": lambda a: [
        torch.randn(a.shape, dtype=a.dtype, device=a.device),
        torch.randn_like(a),
        torch.randn((), device=a.device),
    ],
    "normal": lambda a: [
        torch.normal(a, 0.3),
        torch.normal(0.3, 1.7, a.shape, device=a.device),
        a.normal_(0.3, 1.7),
    ],
    "out": lambda a: [torch.randn(a.shape, out=a.clone()), torch.normal(0.3, 1.7, a.shape, out=a)],
    "out_whole": torch.inference_mode()(lambda a: torch.randn(a.shape, out=a.clone())),
    "randint": lambda a: [
        torch.randint(-3, 90, a.shape, device=a.device),
        torch.randint_like(a, 90),
        a.random_(90),
    ],
    "bernoulli": lambda a: [a.sigmoid().bernoulli(), a.bernoulli_(0.3)],
    "exponential": lambda a: a.exponential_(1.7),
    "cauchy": lambda a: a.cauchy_(0.3, 1.7),
    "geometric": lambda a: a.geometric_(0.3),
    "log_normal": lambda a: a.log_normal_(0.3, 0.7),
    "rrelu": lambda a: F.rrelu(a, training=True),
    "gumbel_softmax": F.gumbel_softmax,
    "multinomial": lambda a: [a[:, 0].abs().multinomial(*how) for how in ((1,), (5, True), (5, False))],
    "gamma": lambda a: aten._standard_gamma(a * a * 9),
    "dirichlet": lambda a: aten._sample_dirichlet(a * a * 9),
    "poisson": lambda a: torch.poisson(a * a * 30),
    "binomial": lambda a: torch.binomial((a * a * 50).floor(), a.sigmoid()),
}


class _Calling(nn.Module):
    def __init__(self, function: Recipe) -> None:
        super().__init__()
        self.forward = function


def _seeded(layer: nn.Module, a: torch.Tensor, **options: Any) -> Any:
    """Two calls, each with its own call index."""
    model = nn.Sequential(nn.Sequential(layer))
    with torch.no_grad(), seeded(model, 2024, step=7, rows=_ROWS, **options):
        return model(a.clone()), model(a.clone())


def _seeded_draw(draw: Recipe, x: Inputs) -> Any:
    return _seeded(_Calling(draw), x(3, 5, 19))


def _with_weights(layer: nn.Module, x: Inputs) -> nn.Module:
    layer.load_state_dict({name: x(*w.shape, high=-1) for name, w in layer.state_dict().items()}, assign=True)
    return layer


def _seeded_encoder(x: Inputs, **options: Any) -> Any:
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.3, batch_first=True)
    return _seeded(_with_weights(layer, x), x(3, 5, 8), **options)


def _seeded_layouts(x: Inputs) -> Any:
    shapes = {"position row feature": (5, 3, 7), "(row position) feature": (15, 7), "shared": (5, 7)}
    return [_seeded(nn.Dropout(0.3), x(*shape), layouts={"": layout}) for layout, shape in shapes.items()]


def _seeded_packed(x: Inputs) -> Any:
    layer = _with_weights(nn.LSTM(5, 7, 2, dropout=0.3), x)
    with torch.no_grad(), seeded(layer, 2024, step=7, rows=_ROWS):
        return layer(rnn.pack(x(3, 4, 5), [2, 0, 4], batch_first=True))[0].data


def _seeded_on_a_weight(x: Inputs) -> Any:
    weight = nn.Parameter(x(5, 19))
    return _seeded(_Calling(lambda a: F.dropout(weight, 0.3)), x(3))


def _with_samples_first(a: torch.Tensor) -> Any:
    return torch.distributions.Poisson(a * a * 30, validate_args=False).sample((2,))


def _with_one_counter(a: torch.Tensor) -> Any:
    return a.exponential_(), a[:, 0].multinomial(5)


_SEEDED: dict[str, Recipe] = {
    **{name: partial(_seeded_draw, draw) for name, draw in _DRAWS.items()},
    "encoder_layer": _seeded_encoder,
    "positions": lambda x: _seeded_encoder(x, positions=x.indices(99, 3, 5)),
    "lstm": lambda x: _seeded(_with_weights(nn.LSTM(5, 7, 3, dropout=0.3), x), x(4, 3, 5)),
    "packed_lstm": _seeded_packed,
    "on_a_weight": _seeded_on_a_weight,
    "one_counter": partial(_seeded_draw, _with_one_counter),
    "samples_first": partial(_seeded_draw, _with_samples_first),
    "layouts": _seeded_layouts,
    "randperm": lambda x: _seeded(
        _Calling(lambda a: torch.randperm(37, device=a.device)), x(3), layouts={"": "shared"}
    ),
}


def _sampler(x: Inputs) -> Any:
    samplers = [data.Sampler(37, 8, seed=2024, epochs=2, rank=r, world_size=n) for r, n in ((0, 1), (2, 3))]
    return [[batch.step, *batch.ids] for sampler in samplers for batch in sampler]


def _dataset_seed(x: Inputs) -> Any:
    return str(data.Dataset([0] * 5, seed=2024, transform=lambda *_: torch.initial_seed())[3, 7].data)


def _loader_order(x: Inputs) -> Any:
    loader = torch.utils.data.DataLoader(range(37), 37, shuffle=True)  # type: ignore[arg-type,var-annotated]
    with seeded(nn.Identity(), 2024, step=7, rows=_ROWS):
        return [batch.tolist() for batch in (*loader, *loader)]


def _draw_gradients(x: Inputs) -> Any:
    a, b, draws = (x.positive(67, low=-3, high=high) for high in (5, 5, 0))
    return aten._standard_gamma_grad(a, b), aten._dirichlet_grad(draws, a, a + b)


def _gradient_tree(x: Inputs) -> Any:
    """A row's gradient is the row itself, so that none of autograd's formulas has a say."""
    model, rows = nn.ParameterList([x(37)]), x.wide(13, 37)

    def loss(ids: Any) -> tuple[torch.Tensor, int]:
        return (model[0] * rows[ids[0]]).sum(), int(ids[0]) % 3

    return distributed.backward(model, loss, list(range(13)), micro_batch=1), model[0].grad


def _stepped(kind: Any, x: Inputs, steps: int = 1, **options: Any) -> Any:
    weights = [nn.Parameter(x(37)) for _ in range(3)]
    for weight, form in zip(weights, ({}, {"foreach": True}, {"fused": True}), strict=True):
        optimiser = kind([weight], lr=0.3, weight_decay=0.1, **form, **options)
        for _ in range(steps):
            weight.grad = x(37)
            nn.utils.clip_grad_norm_([weight], 3)
            optimiser.step()
    return weights


# With these betas, the first step's powers are exact in any C library.
_OPTIMISERS: dict[str, Recipe] = {
    "sgd": partial(_stepped, torch.optim.SGD, momentum=0.9, nesterov=True),
    "sgd_later_steps": partial(_stepped, torch.optim.SGD, steps=3, momentum=0.9, dampening=0.3),
    "adagrad": partial(_stepped, torch.optim.Adagrad),
    "adam": partial(_stepped, torch.optim.Adam, betas=(0.9, 0.75), amsgrad=True),
    "adamw": partial(_stepped, torch.optim.AdamW, betas=(0.9, 0.75)),
}

_GENERATOR: dict[str, Recipe] = {
    name: partial(lambda draw, x: draw(x(3, 5, 19)), draw) for name, draw in _DRAWS.items()
}

CASES: list[Case] = [
    *forward("seeded", _SEEDED, _DRAWN),
    *forward("data", {"sampler": _sampler, "dataset_seed": _dataset_seed}, FULL_FLOATS[:1]),
    *by_release(forward("data", {"loader_order": _loader_order}, FULL_FLOATS[:1])),
    *forward("distributions", {"gradients": _draw_gradients}),
    *forward("distributed", {"gradient_tree": _gradient_tree}),
    *by_release(forward("optimiser", _OPTIMISERS)),
    *by_release(forward("generator", _GENERATOR, _DRAWN)),
]
