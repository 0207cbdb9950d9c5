"""`samebits selftest`."""

import argparse
from importlib.util import find_spec
from typing import Any

from samebits._settings import info

_FRAMEWORKS = {"torch": "PyTorch", "onnx": "ONNX", "sklearn": "scikit-learn", "tensorflow": "TensorFlow"}


def add_parser(commands: Any) -> None:
    summary = "check this build's bits against the frozen digests, on every instruction set"
    parser = commands.add_parser("selftest", help=summary, description=summary)
    parser.add_argument("--torch", action="store_true", help="also check the PyTorch front end")
    parser.add_argument("--tensorflow", action="store_true", help="also check the TensorFlow front end")
    parser.add_argument("--onnx", action="store_true", help="also check the ONNX front end")
    parser.add_argument("--sklearn", action="store_true", help="also check the scikit-learn front end")
    parser.add_argument(
        "--device", default="cpu", help="cuda or cuda:N to check that GPU in place of the CPU"
    )
    parser.set_defaults(run=_run)


def _torch_has_cuda() -> bool:
    if find_spec("torch") is None:
        return False
    from samebits._selftest.torch_family import has_cuda

    return has_cuda()


def _on_cpu(arguments: argparse.Namespace) -> tuple[str, str, dict[str, str]]:
    """The device's name, its description, and why each part that is left out is."""
    from samebits._selftest import THREAD_COUNTS

    counts = " and ".join(map(str, THREAD_COUNTS))
    left_out = {part: f"add --{part}" for part in _FRAMEWORKS if not getattr(arguments, part)}
    return "cpu", f"{', '.join(info()['available_isas'])}, with {counts} threads", left_out


def _on_gpu(arguments: argparse.Namespace) -> tuple[str, str, dict[str, str]]:
    from samebits._cuda import devices

    left_out = dict.fromkeys(("onnx", "sklearn", "tensorflow"), "it runs on the CPU only")
    if part := next((part for part in left_out if getattr(arguments, part)), None):
        raise ValueError(
            f"the {_FRAMEWORKS[part]} front end runs on the CPU only; leave out --{part} or --device"
        )
    index = devices.index_of(arguments.device)
    description = f"cuda:{index}, {devices.require(index)}"
    if not _torch_has_cuda():
        if arguments.torch:
            raise ValueError("--torch on a GPU needs a CUDA build of torch")
        left_out["torch"] = "it needs a CUDA build of torch"
    return f"cuda:{index}", description, left_out


def _run(arguments: argparse.Namespace) -> int:
    from samebits import _selftest
    from samebits._selftest import digests

    known = digests.read(digests.PATH)
    device, description, left_out = _on_cpu(arguments) if arguments.device == "cpu" else _on_gpu(arguments)
    print(f"contract {info()['contract']}, on {description}")
    failed = False
    for part in _selftest.PARTS:
        title = _FRAMEWORKS.get(part, "kernels, NumPy API and random streams")
        if part in left_out:
            print(f"{title}: not checked; {left_out[part]}")
            continue
        checked, failures, moved = _selftest.check(part, known, device)
        for name, problem in failures.items():
            print(f"FAILED {name} {problem}")
        for name in moved:
            print(f"note: {name} has other bits under this untested release of {title}, as it may")
        matching = f"{checked - len(moved)} of {checked}" if moved else f"all {checked}"
        verdict = f"{len(failures)} of {checked} cases FAILED" if failures else f"{matching} cases match"
        print(f"{title}: {verdict}", flush=True)
        failed |= bool(failures)
    return int(failed)
