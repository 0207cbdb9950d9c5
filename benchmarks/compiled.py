"""Compiled models against ONNX Runtime, fully optimised, and against stock torch.

    python -m benchmarks.compiled [--rounds N] [PATTERN ...]

runs only the rows whose names match a pattern.
"""

import argparse
import importlib
import multiprocessing
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification

import samebits.torch as sbt
from benchmarks.timing import peak_megabytes, print_table, race, share_and_milliseconds, threads
from benchmarks.workloads import MINILM, RESNET, SMOLLM, Work, cnn, next_token, tokens, training_step

Feeds = dict[str, Tensor]


class Row(NamedTuple):
    """Each side's builder takes a folder for exported models, and the peer's also a count of threads."""

    peer_name: str
    ours: Callable[[Path], Work]
    peer: Callable[[Path, int], Work]
    export: Callable[[Path], Path] | None = None


# Against ONNX Runtime


def _sentences(rows: int, length: int) -> Feeds:
    ids = tokens(rows, length)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}


def _images(rows: int) -> Feeds:
    return {"pixel_values": torch.randn(rows, 3, 224, 224)}


def _series(rows: int) -> Feeds:
    return {"input": torch.randn(30, rows, 5)}


def _resnet() -> nn.Module:
    return AutoModelForImageClassification.from_pretrained(RESNET)


def _lstm() -> nn.Module:
    return nn.LSTM(5, 64).eval()


def _minilm_file(_: Path) -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _exported(build: Callable[[], nn.Module], feeds: Callable[[], Feeds], folder: Path) -> Path:
    """For these sizes only, which leaves ONNX Runtime the most to optimise."""
    ((name, x),) = feeds().items()
    path = folder / f"{name}{list(x.shape)}.onnx"
    if not path.exists():
        torch.onnx.export(build(), (x,), path, input_names=[name], dynamo=False)
    return path


def _feeding(session: Any, feeds: Feeds) -> Work:
    return partial(session.run, None, {name: x.numpy() for name, x in feeds.items()})


def _against_onnx_runtime(
    build: Callable[[], nn.Module] | None,
    feeds: Callable[[], Feeds],
    file: Callable[[Path], Path] | None = None,
) -> Row:
    """Without `build`, we run the peer's file too. Without `file`, the peer gets an export."""
    path = file or partial(_exported, build, feeds)

    def ours(folder: Path) -> Work:
        if build is None:
            return _feeding(importlib.import_module("samebits.onnx").InferenceSession(path(folder)), feeds())
        model, inputs = sbt.compile(build(), freeze=True), feeds()
        return partial(model, **inputs) if len(inputs) > 1 else partial(model, *inputs.values())

    def peer(folder: Path, count: int) -> Work:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        return _feeding(onnxruntime.InferenceSession(path(folder), options), feeds())

    return Row("ONNX Runtime", ours, peer, path)


# Against stock torch


def _decoding(dtype: torch.dtype) -> Row:
    build = partial(AutoModelForCausalLM.from_pretrained, SMOLLM, dtype=dtype)
    return Row(
        "stock torch",
        lambda _: next_token(model := build(), sbt.compile(model, freeze=True)),
        lambda *_: next_token(build()),
    )


def _prefill() -> Row:
    build = partial(AutoModelForCausalLM.from_pretrained, SMOLLM, dtype=torch.bfloat16)
    return Row(
        "stock torch",
        lambda _: partial(sbt.compile(build(), freeze=True), tokens(1, 128)),
        lambda *_: partial(build(), tokens(1, 128)),
    )


def _mlp() -> nn.Module:
    hidden = [part for _ in range(3) for part in (nn.Linear(64, 64), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(64, 64))


def _training(build: Callable[[], nn.Module], batch: Callable[[], Tensor]) -> Row:
    """The loss and the optimiser's step run in a block."""
    return Row(
        "stock torch",
        lambda _: sbt.invariant()(training_step(sbt.compile(build()), batch())),
        lambda *_: training_step(build(), batch()),
    )


def _minilm() -> nn.Module:
    return AutoModel.from_pretrained(MINILM)


ROWS: dict[str, Row] = {
    **{
        f"MiniLM, {rows} x {length} tokens, {way}": _against_onnx_runtime(
            build, partial(_sentences, rows, length), _minilm_file
        )
        for rows, length in ((1, 16), (32, 128))
        for way, build in (("frozen", _minilm), ("from its ONNX file", None))
    },
    "resnet-50, 1 image, frozen": _against_onnx_runtime(_resnet, partial(_images, 1)),
    "resnet-50, 8 images, frozen": _against_onnx_runtime(_resnet, partial(_images, 8)),
    "LSTM 5 -> 64, 30 steps, 1 row, frozen": _against_onnx_runtime(_lstm, partial(_series, 1)),
    "LSTM 5 -> 64, 30 steps, 256 rows, frozen": _against_onnx_runtime(_lstm, partial(_series, 256)),
    "SmolLM2 float32, one cached token, frozen": _decoding(torch.float32),
    "SmolLM2 bfloat16, one cached token, frozen": _decoding(torch.bfloat16),
    "SmolLM2 bfloat16, 128-token prefill, frozen": _prefill(),
    "MiniLM training step, 16 x 64 tokens": _training(_minilm, partial(tokens, 16, 64)),
    "CNN training step, 64 images of 32 x 32": _training(cnn, partial(torch.randn, 64, 3, 32, 32)),
    "MLP 4 x 64 training step, 64 rows": _training(_mlp, partial(torch.randn, 64, 64)),
}


# Measuring. Each side of each row has a process of its own, with the same imports.


def _prepare() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    importlib.import_module("torch._dynamo")


def _peers_peak(name: str, folder: Path) -> float:
    _prepare()
    return peak_megabytes(ROWS[name].peer(folder, 2))


def _measure(name: str, folder: Path, rounds: int) -> tuple[list[str], float]:
    _prepare()
    row, cells = ROWS[name], []
    loading = time.perf_counter()
    ours = row.ours(folder)
    start = loading if "ONNX file" in name else time.perf_counter()  # a session does its work as it loads
    ours()
    first, peak = time.perf_counter() - start, peak_megabytes(ours)
    for count in (2, 1):
        with threads(count):
            times = race({"ours": ours, "peer": row.peer(folder, count)}, rounds)
        cells += share_and_milliseconds(times["ours"], times["peer"])
    return [*cells, f"{first:.1f}"], peak


def _in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _rows(rounds: int, patterns: Sequence[str]) -> Iterator[list[str]]:
    _prepare()
    with tempfile.TemporaryDirectory() as folder:
        for name, row in ROWS.items():
            if patterns and not any(re.search(pattern, name) for pattern in patterns):
                continue
            if row.export is not None:  # here, where it counts for neither side's memory
                row.export(Path(folder))
            cells, peak = _in_fresh_process(_measure, name, Path(folder), rounds)
            peers_peak = _in_fresh_process(_peers_peak, name, Path(folder))
            yield [name, row.peer_name, *cells, f"{peak / peers_peak:.2f}", f"{peak - peers_peak:+.0f}"]


def run(rounds: int, patterns: Sequence[str] = ()) -> None:
    times = ["2 threads", "our ms", "1 thread", "our ms", "First call, s"]
    header = ["Workload", "Peer", *times, "Peak memory", "in MB"]
    print_table("Compiled models", header, _rows(rounds, patterns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compiled", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    run(**vars(parser.parse_args()))
