"""MiniLM under the PyTorch mode against ONNX Runtime, which runs a whole graph and promises no invariance."""

from collections.abc import Iterator
from functools import partial

import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel

import samebits.torch as sbt
from benchmarks.timing import print_table, race, threads
from benchmarks.workloads import MINILM, tokens


def _session(count: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count
    return onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options
    )


def _rows(rounds: int) -> Iterator[list[str]]:
    model = AutoModel.from_pretrained(MINILM)
    for shape in ((32, 128), (1, 16)):
        ids = tokens(*shape)
        inputs = {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "token_type_ids": torch.zeros_like(ids),
        }
        arrays = {name: value.numpy() for name, value in inputs.items()}
        cells = [f"MiniLM, {shape[0]} x {shape[1]} tokens"]
        for count in (2, 1):
            contenders = {
                "ours": partial(model, **inputs),
                "peer": partial(_session(count).run, None, arrays),
            }
            with threads(count), torch.no_grad():
                times = race(contenders, rounds, inside={"ours": sbt.invariant()})
            cells.append(f"{times['ours'] / times['peer']:.2f}")
        yield cells


def run(rounds: int) -> None:
    print_table("Against ONNX Runtime", ["Workload", "2 threads", "1 thread"], _rows(rounds))
