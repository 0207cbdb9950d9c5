import contextlib
import inspect

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode

import samebits.torch as sbt

X = torch.randn(5, 3, 8, generator=torch.Generator().manual_seed(0))


class Apply(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


def stack(fn):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Sequential(Apply(fn)), nn.Linear(8, 4)).eval()


def by_batch_size(x):
    return x * (1 + 2e-7 * (len(x) > 2))


def tf32(x):
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def places(report):
    return [(finding.kind, finding.op, finding.module) for finding in report.findings]


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_names_the_op_module_and_line(context):
    with context():
        wrapped = sbt.locate(sbt.wrap(stack(by_batch_size)), X)
        with sbt.invariant():
            inside = sbt.locate(stack(by_batch_size), X)
        stock = sbt.locate(stack(by_batch_size), X)
    assert places(wrapped) == places(inside) == [("batch", "aten.mul", "2.0")]
    assert ("batch", "aten.mul", "2.0") in places(stock)
    [finding] = wrapped.findings
    assert finding.line == f"test_locate.py:{inspect.getsourcelines(by_batch_size)[1] + 1}"
    assert finding.batch_size == 3 and 1 <= finding.ulps <= 4


def test_equal_routes_are_not_blamed():
    weight = torch.randn(8, 8)

    def routes(x):
        x = x[:, -1:]
        x = linear(x, weight, weight[0]) if len(x) == 1 else x @ weight.T + weight[0]
        x = x * 4 if len(x) == 1 else (x + x) * 2
        return x[torch.arange(len(x))]

    assert sbt.locate(sbt.wrap(stack(routes)), X).ok
    report = sbt.locate(sbt.wrap(stack(lambda x: by_batch_size(routes(x)))), X)
    assert [f.line for f in report.findings] == [
        f"test_locate.py:{inspect.getsourcelines(by_batch_size)[1] + 1}"
    ]


def test_a_different_route_is_blamed_where_it_starts():
    report = sbt.locate(sbt.wrap(stack(lambda x: x / 3 if len(x) == 1 else x * (1 / 3))), X)
    assert places(report) == [("batch", "aten.mul", "2.0")]


def test_finds_every_op_at_fault_in_order():
    model = sbt.wrap(nn.Sequential(Apply(by_batch_size), nn.Linear(8, 8), Apply(by_batch_size)))
    assert [finding.module for finding in sbt.locate(model, X).findings] == ["0", "2"]


@pytest.mark.parametrize(
    ("fn", "kind", "op"),
    [
        (lambda x: x - 1e-6 * x.mean(0), "coupling", "aten.mean"),
        (lambda x: x + torch.rand_like(x), "nondeterministic", "aten.rand_like"),
        (lambda x: x + 1e-6 * torch.arange(len(x))[:, None, None], "batch", "aten.add"),
        (lambda x: x.clone().mul_(1 + 2e-7 * len(x)), "batch", "aten.mul_"),
        (lambda x: torch.tensor(x.detach().numpy() * np.float32(1 + 2e-7 * len(x))) + 1, "batch", "outside"),
    ],
)
def test_kinds(fn, kind, op):
    first = sbt.locate(nn.Sequential(nn.ReLU(), Apply(fn), nn.ReLU()), X).findings[0]
    assert (first.kind, first.module) == (kind, "1") and op in first.op


@torch.library.custom_op("samebits_tests::fast_product", mutates_args=())
def fast_product(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (tf32(x.float()) @ tf32(w.float())).to(x.dtype)


WEIGHT = torch.randn(8, 8, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: tf32(x) @ tf32(WEIGHT),
        lambda x: x.bfloat16().float(),
        lambda x: (x.bfloat16() @ WEIGHT.bfloat16()).float(),
        lambda x: (x * 8193) - ((x * 8193) - x),
        lambda x: fast_product(x, WEIGHT),
    ],
)
def test_precision(fn):
    report = sbt.locate(stack(fn), X)
    assert {finding.module for finding in report.findings if finding.kind == "precision"} == {"2.0"}


def test_precision_inside_a_kernel():
    class FastMath(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.mm.default and args[0].dtype is torch.float32:
                args = [tf32(x) for x in args]
            return func(*args, **kwargs or {})

    with FastMath():
        report = sbt.locate(stack(lambda x: x @ WEIGHT), X)
    [finding] = [finding for finding in report.findings if finding.kind == "precision"]
    assert (finding.op, finding.module) == ("aten.mm", "2.0") and "TF32" in finding.message


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: nn.functional.layer_norm(x + 1e4, (8,)),
        lambda x: (x * 300).round() + (x * 4).round() / 4,
        lambda x: torch.sin(x * 1e5) + (50 * x).softmax(-1) + x % 0.1,
        lambda x: nn.functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None])[:, 0],
    ],
)
def test_honest_float32_is_not_called_imprecise(fn):
    assert "precision" not in {finding.kind for finding in sbt.locate(stack(fn), X).findings}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_our_kernels_are_never_flagged(dtype):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.Sequential(layer, nn.LSTM(8, 4, batch_first=True)).eval().to(dtype)
    with torch.no_grad():
        assert sbt.locate(sbt.wrap(model), X.to(dtype)).ok
    long_chain = sbt.invariant()(lambda x: x @ torch.full((65536, 2), 0.1))
    assert sbt.locate(long_chain, torch.full((2, 65536), 0.7)).ok


@pytest.mark.parametrize("under_samebits", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_planted_faults_deep_inside_minilm(under_samebits):
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    x = transformers.AutoTokenizer.from_pretrained(name)(
        ["Up", "Prices fell"], padding=True, return_tensors="pt"
    )
    first, second = model.encoder.layer[3].intermediate, model.encoder.layer[4].output
    first.dense = nn.Sequential(first.dense, Apply(by_batch_size))
    second.dense = nn.Sequential(Apply(tf32), second.dense)
    with torch.no_grad():
        report = sbt.locate(sbt.wrap(model) if under_samebits else model, x)
    planted = [
        ("batch", "encoder.layer.3.intermediate.dense.1"),
        ("precision", "encoder.layer.4.output.dense.0"),
    ]
    found = [(finding.kind, finding.module) for finding in report.findings]
    if not under_samebits:  # stock kernels add their own findings
        found = [entry for entry in found if entry in planted or entry[0] == "precision"]
    assert found == planted


@pytest.mark.parametrize(
    "leave",
    [float, torch.Tensor.tolist, lambda k: 2 * k.item(), lambda k: torch.tensor(k.item()), lambda k: k],
)
@pytest.mark.parametrize("seed", range(3))
def test_rows_coupled_through_a_python_number(leave, seed):
    def scaled(x):
        k = leave(x.abs().max())
        return torch.relu(x + 1) / k

    x = torch.randn(6, 4, generator=torch.Generator().manual_seed(seed))
    assert places(sbt.locate(scaled, x)) == [("coupling", "aten.max", None)]


def test_says_where_a_number_came_back():
    [finding] = sbt.locate(lambda x: x / float(x.max()), X).findings
    assert "Python number" in finding.message and "aten.div" in finding.message
    [finding] = sbt.locate(lambda x: x / float(x.numpy().max()), X).findings
    assert finding.op == "a Python number, passed to aten.div"


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.inner, self.pool, self.head = nn.Linear(8, 8), pool, nn.Linear(8, 2)

    def forward(self, x, mask):
        return self.head(self.pool(self.inner(x).tanh(), mask[..., None]))


MASK = torch.arange(3) < torch.tensor([3, 1, 2, 3, 2])[:, None]


@pytest.mark.parametrize("mask", [MASK, MASK.flip(1)], ids=["right", "left"])
@pytest.mark.parametrize(
    ("pool", "op"),
    [
        (lambda x, mask: (x * mask).sum(1) / mask.sum(1), None),
        (lambda x, mask: x * 2, None),
        (lambda x, mask: (x * mask).mean(1), "aten.mean"),
        (lambda x, mask: (x.softmax(1) * mask).sum(1), "softmax"),
        (lambda x, mask: x[:, 0] + x[:, -1], "indexing"),
    ],
)
def test_padding(pool, op, mask):
    torch.manual_seed(0)
    report = sbt.locate(sbt.wrap(Pooled(pool)), (X, mask))
    assert [(f.kind, op in f.op) for f in report.findings] == [("padding", True)] * bool(op), report
    assert "Padding" not in " ".join(report.unchecked)


def test_a_mask_that_is_true_at_padding_is_not_taken_for_ours():
    report = sbt.locate(sbt.wrap(Pooled(lambda x, padded: (x * ~padded).sum(1))), (X, ~MASK))
    assert report.ok and "Padding" in " ".join(report.unchecked)


def test_a_padding_fault_inside_a_transformer():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=30, **sizes)).eval()
    block = model.encoder.layer[1].intermediate
    block.dense = nn.Sequential(block.dense, Apply(lambda x: x - x.mean(1, keepdim=True)))
    x = {"input_ids": torch.arange(1, 16).reshape(5, 3) * MASK, "attention_mask": MASK.long()}
    with torch.no_grad():
        report = sbt.locate(sbt.wrap(model), x)
    assert places(report) == [("padding", "aten.mean", "encoder.layer.1.intermediate.dense.1")]
