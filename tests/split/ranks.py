"""Runs a function in real processes that meet through a file and talk on loopback."""

import multiprocessing
import os
import pickle
import socket
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist

# Each rank is forked from a server that has done the slow imports once. The server ends with this process.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "torch",
        "torch._dynamo",
        "samebits.torch",
        "arch.data.sp500",
        "transformers.models.bert.modeling_bert",
        "transformers.trainer",
        "samebits.lightning",
    ]
)

_DEADLINE_SECONDS = 240


class Failure(NamedTuple):
    kind: str
    text: str
    trace: str = ""


DIED = Failure("died", "")


def _rank(folder, rank, world_size, timeout, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        name for _, name in socket.if_nameindex() if name.startswith("lo")
    )
    torch.set_num_threads(1)
    try:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world_size)
        group = dist.new_group(timeout=timedelta(seconds=timeout)) if timeout else None
        result = function(*arguments) if group is None else function(*arguments, group)
    except Exception as error:
        result = Failure(type(error).__name__, str(error), traceback.format_exc())
    Path(folder, str(rank)).write_bytes(pickle.dumps(result))


def run(world_size, function, *arguments, timeout=None):
    """Each rank's result or Failure. With a `timeout`, the function also gets a group that has it."""
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            _context.Process(target=_rank, args=(folder, rank, world_size, timeout, function, arguments))
            for rank in range(world_size)
        ]
        try:
            for process in processes:
                process.start()
            deadline = time.monotonic() + _DEADLINE_SECONDS
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
            assert not any(process.is_alive() for process in processes), "a rank hangs"
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
                    process.join()
        files = [Path(folder, str(rank)) for rank in range(world_size)]
        return [pickle.loads(file.read_bytes()) if file.exists() else DIED for file in files]


def succeed(world_size, function, *arguments):
    results = run(world_size, function, *arguments)
    for result in results:
        assert not isinstance(result, Failure), result.trace or result.kind
    return results
