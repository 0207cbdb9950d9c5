"""A GPU is used only once its driver, its compiler and its answers have been checked."""

import json
import subprocess
import sys

import numpy as np
import pytest

from samebits import UnsupportedError, _cli, _core, _selftest
from samebits._cuda import devices, nvrtc
from samebits._ops import primitives

KERNELS = _core.cuda_kernels()
OTHER_FOLD = (
    KERNELS["sum_rows"],
    "math/statistics.h",
    "lanes[i] + lanes[i + kSumLanes / 2]",
    "lanes[2 * i] + lanes[2 * i + 1]",
)


@pytest.fixture
def first_op(emulator, on_gpu):
    emulator.forget_admissions()
    yield lambda: primitives.add(on_gpu(np.ones(3)), 1.0).host.tolist()
    emulator.forget_admissions()


def in_a_new_process(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_test_runs_once_before_the_first_op(emulator, first_op):
    counts = [len(emulator.launches)]
    for _ in range(2):
        assert first_op() == [2, 2, 2]
        counts.append(len(emulator.launches))
    assert counts[1] - counts[0] > 8
    assert counts[2] - counts[1] == 1


def test_it_covers_the_kernel_of_large_products_on_a_large_gpu(emulator, first_op):
    before = len(emulator.launched)
    devices.admit(1)
    assert {KERNELS["product_small"], KERNELS["product_large"]} <= set(emulator.launched[before:])


def test_a_wrong_answer_refuses_the_gpu_for_good(emulator, first_op):
    message = r"refuses cuda:0, Emulated GPU 0 \(sm_90\): it does not give the CPU's bits for sums\."
    with emulator.planted(*OTHER_FOLD), pytest.raises(UnsupportedError, match=message):
        first_op()
    with pytest.raises(UnsupportedError, match=message):
        first_op()


def test_a_full_gpu_is_tested_again_later(emulator, first_op, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(emulator.settings, "is_full", True)
        with pytest.raises(MemoryError, match="cannot allocate memory on the GPU: out of memory"):
            first_op()
    assert first_op() == [2, 2, 2]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("version", 11080, r"driver is too old for NVRTC \d+\.\d+: it supports CUDA 11\.8"),
        ("architectures", (61, 80), r"needs a GPU of sm_75 or newer, not Emulated GPU 0 \(sm_61\)"),
        ("architectures", (990, 80), r"NVRTC \d+\.\d+ cannot compile for this GPU's sm_990"),
    ],
)
def test_an_unfit_driver_or_gpu_is_named(emulator, first_op, setting, value, message):
    before = bytes(emulator.settings)
    setattr(emulator.settings, setting, value)
    try:
        with pytest.raises(UnsupportedError, match=message):
            first_op()
    finally:
        memoryview(emulator.settings).cast("B")[:] = before


def test_an_old_or_missing_nvrtc_is_named(first_op, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "version", lambda: (11, 8))
        with pytest.raises(UnsupportedError, match=r"needs NVRTC 12\.\d or newer, not NVRTC 11\.8"):
            first_op()
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(UnsupportedError, match=r"(?s)NVRTC, which did not load.*pip install"):
        first_op()


@pytest.mark.parametrize(
    ("library", "message"),
    [("libnothing.so.1", "cannot load the NVIDIA driver"), ("libm.so.6", "too old: it lacks cuInit")],
)
def test_a_missing_or_old_driver_is_named(library, message):
    status, output = in_a_new_process(
        f"from samebits._cuda import devices; devices.DRIVER = {library!r}\n"
        "from samebits._cli import main; main(['info'])\n"
        "raise SystemExit(main(['selftest', '--device', 'cuda']))"
    )
    assert status == 2
    assert message in output
    assert "Traceback" not in output


def test_info_shows_the_gpus(emulator, capsys):
    assert _cli.main(["info"]) == 0
    assert "cuda:1           Emulated GPU 1 (sm_80)\n" in capsys.readouterr().out
    assert _cli.main(["info", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gpus"][0] == {
        "name": "Emulated GPU 0",
        "architecture": "sm_90",
    }


@pytest.fixture
def few_cases(monkeypatch):
    """test_digests.py runs them all."""
    cases = [case for case in _selftest.cases_of("numpy") if case.name.startswith("reduce/sum_rows/")]
    monkeypatch.setattr(_selftest, "cases_of", lambda part: cases)
    monkeypatch.setattr(_selftest, "stale_lines", lambda *arguments: [])


@pytest.mark.usefixtures("few_cases")
def test_the_selftest_runs_on_the_gpu_that_it_is_given(emulator, capsys):
    before = len(emulator.launches)
    assert _cli.main(["selftest", "--device", "cuda:1"]) == 0
    assert {gpu for gpu, _ in emulator.launches[before:]} == {1}
    output = capsys.readouterr().out
    assert "on cuda:1, Emulated GPU 1 (sm_80)" in output
    assert "all 4 cases match" in output
    with emulator.planted(*OTHER_FOLD):
        assert _cli.main(["selftest", "--device", "cuda"]) == 1
    assert "FAILED reduce/sum_rows/float64 differs on cuda:0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "gpu"], "a GPU is called cuda"),
        (["--device", "cuda:2"], "there is no cuda:2"),
        (["--device", "cuda", "--tensorflow"], "TensorFlow front end runs on the CPU only"),
    ],
)
def test_the_selftest_refuses_what_it_cannot_check(emulator, capsys, flags, message):
    assert _cli.main(["selftest", *flags]) == 2
    assert message in capsys.readouterr().err
