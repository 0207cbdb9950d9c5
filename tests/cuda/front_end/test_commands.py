"""The commands and scripts that a machine with a GPU runs, at small sizes."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from cuda import huge_product
from cuda.front_end import stand_in

from samebits._cli import main
from samebits._ops import primitives
from samebits.torch import _demo


@pytest.fixture(autouse=True)
def stock_may_run():
    with stand_in.stock_bits() if stand_in.state.native else nullcontext():
        yield


@pytest.fixture
def short_demo(monkeypatch):
    for name, value in {"_DAYS": 3, "_WINDOW": 4, "_WIDTH": 8}.items():
        monkeypatch.setattr(_demo, name, value)


@pytest.mark.usefixtures("short_demo")
def test_the_demo_shows_the_gpu(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert re.findall(r"samebits, GPU +(\d+) of 2", output) == ["0", "0"]
    assert output.count("and 0 of samebits'.") == 2


def test_the_demo_fails_if_the_devices_differ(monkeypatch, capsys):
    def jobs(device):
        return [_demo.Job("By device", 2, lambda day: torch.full((day, 1), float(len(device))))]

    monkeypatch.setattr(_demo, "forecasters", jobs)
    assert main(["demo"]) == 1
    assert "The GPU gave other bits than the CPU" in capsys.readouterr().out


def test_the_check_of_a_huge_product_can_fail(monkeypatch):
    assert huge_product.wrong_elements(7, "cuda", rows=5) == 0
    monkeypatch.setattr(
        torch.Tensor, "__mul__", lambda a, b: primitives.add(a, b) if a.is_floating_point() else a.mul(b)
    )
    assert huge_product.wrong_elements(7, "cuda", rows=5) > 0


def test_the_benchmark_runs(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    from benchmarks import gpu

    for name, value in {"ROWS": (2,), "WEIGHTS": ((3, 4),), "SQUARES": (), "CALLS": 1}.items():
        monkeypatch.setattr(gpu, name, value)
    tiny = {"vocab_size": 9, "hidden_size": 4, "intermediate_size": 4, "max_position_embeddings": 4}
    rows = [
        *gpu.matmul_rows(1),
        *gpu.model_rows(1, ((1, 2),), num_hidden_layers=1, num_attention_heads=1, **tiny),
    ]
    assert [row[0].partition(",")[0] for row in rows] == [
        *["2 x 3 x 4"] * 2,
        "geometric mean",
        "inference",
        "training step",
    ]
