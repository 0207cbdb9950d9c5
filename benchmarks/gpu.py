"""A GPU against stock torch with TF32 off. Models take random weights, so it needs no network."""

import statistics
from collections.abc import Callable, Iterator

import torch
import transformers

import samebits as sb
import samebits.torch as sbt
from benchmarks.timing import print_table, race

Work = Callable[[], object]

ROWS = (1, 8, 32, 128, 4096)
WEIGHTS = ((384, 1536), (768, 768), (3072, 768))
SQUARES = (1024, 2048, 4096)
CALLS = 10  # queued before each wait, so that a call's launch overlaps the one before


def _times(work: Work, rounds: int, calls: int) -> tuple[float, float]:
    """Seconds for one call: ours, and stock's."""

    def batch() -> None:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()

    sbt.wrap(batch)()  # compiles the kernels
    batch()
    times = race({"ours": batch, "stock": batch}, rounds, inside={"ours": sbt.invariant()})
    return times["ours"] / calls, times["stock"] / calls


def _peak_memory(work: Work) -> int:
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated()


def _require_cpus_bits(name: str, compute: Callable[[str], torch.Tensor]) -> None:
    """Nothing else runs the kernels at these sizes."""
    with torch.no_grad(), sbt.invariant():
        if sb.digest(compute("cpu")) != sb.digest(compute("cuda").cpu()):
            raise SystemExit(f"{name}: the GPU does not give the CPU's bits")


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape).cuda()


def matmul_rows(rounds: int) -> Iterator[list[str]]:
    shapes = [(m, k, n, turned) for m in ROWS for k, n in WEIGHTS for turned in (False, True)]
    ratios = []
    for m, k, n, turned in [*shapes, *((n, n, n, False) for n in SQUARES)]:
        a, b = _random(m, k), _random(n, k).T if turned else _random(k, n)
        ours, stock = _times(lambda a=a, b=b: a @ b, rounds, CALLS)
        ratios.append(ours / stock)
        name = f"{m} x {k} x {n}{', weights transposed' * turned}"
        _require_cpus_bits(name, lambda device, a=a, b=b: a.to(device) @ b.to(device))
        yield [name, f"{1e6 * ours:.0f}", f"{2e-12 * m * k * n / ours:.2f}", f"{ratios[-1]:.2f}"]
    yield ["geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}"]


def _bert(config: transformers.BertConfig, rows: int, length: int, training: bool) -> Work:
    model = transformers.BertModel(config).cuda().train(training)
    ids = torch.randint(config.vocab_size, (rows, length)).cuda()
    if not training:
        _require_cpus_bits("BERT", lambda device: model.to(device)(ids.to(device))[0])
        return torch.no_grad()(lambda: model(ids))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        model(ids)[0].square().mean().backward()
        optimiser.step()

    return step


def model_rows(rounds: int, sizes: tuple[tuple[int, int], ...], **config: int) -> Iterator[list[str]]:
    """Without dropout, whose masks come from the CPU unless `seeded` draws them."""
    settings = transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **config)
    for training in (False, True):
        for rows, length in sizes:
            work = _bert(settings, rows, length, training)
            ours, stock = _times(work, rounds, 1)
            memory = _peak_memory(sbt.wrap(work)) / max(_peak_memory(work), 1)
            name = f"{'training step' if training else 'inference'}, {rows} x {length} tokens"
            yield [name, f"{1e3 * ours:.1f}", f"{ours / stock:.2f}", f"{memory:.2f}"]


def run(rounds: int) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    gpu = torch.cuda.get_device_name()
    print_table(
        f"float32 matmul on {gpu}", ["m x k x n", "our us", "TFLOP/s", "Time / cuBLAS's"], matmul_rows(rounds)
    )
    header = ["Workload", "our ms", "Time / stock's", "Peak memory"]
    print_table(f"BERT-base on {gpu}", header, model_rows(rounds, ((1, 16), (32, 128))))


if __name__ == "__main__":
    run(rounds=5)
