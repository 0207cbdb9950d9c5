"""Settings, fork, concurrent callers and the floating-point environment."""

import ctypes
import ctypes.util
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core.support import everywhere, normal
from variation import ISAS, using

import samebits as sb

X = normal(np.random.default_rng(0), (200, 200), np.float32)


def threaded_work(x=X):
    return sb.digest(sb.var(sb.softmax(sb.matmul(x, x) / 16), 0))


def fresh_python(code, **variables):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("SAMEBITS_", "OMP_"))
    }
    command = [sys.executable, "-c", f"import json, sys, samebits as sb; {code}"]
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=120)


def fresh_info(**variables):
    return json.loads(fresh_python("print(json.dumps(sb.info()))", **variables).stdout)


def test_the_default_is_the_widest_instruction_set():
    info = fresh_info()
    assert (info["isa"], info["available_isas"], info["contract"]) == (ISAS[-1], ISAS, 1)
    assert info["version"] == sb.__version__


def test_the_environment_sets_the_instruction_set_and_threads():
    info = fresh_info(SAMEBITS_ISA="scalar", SAMEBITS_NUM_THREADS="5", OMP_NUM_THREADS="3")
    assert (info["isa"], info["threads"]) == ("scalar", 5)
    assert fresh_info(OMP_NUM_THREADS="3", SAMEBITS_ISA="")["threads"] == 3
    assert fresh_info(OMP_NUM_THREADS="7,2")["threads"] == 7


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SAMEBITS_ISA", "sse9", "is not an instruction set"),
        ("SAMEBITS_ISA", "avx2" if "neon" in ISAS else "neon", "is not available on this CPU"),
        ("SAMEBITS_NUM_THREADS", "0", "is not a number from 1"),
        ("SAMEBITS_NUM_THREADS", "many", "is not a number from 1"),
    ],
)
def test_a_bad_variable_is_named(name, value, message):
    result = fresh_python("sb.sum([1.0])", **{name: value})
    assert result.returncode == 1
    assert f"ValueError: {name}={value} {message}" in result.stderr


def test_importing_needs_numpy_alone():
    modules = fresh_python("print(*sys.modules)").stdout.split()
    assert "numpy" in modules
    assert not {"torch", "tensorflow", "pandas", "scipy", "ml_dtypes"}.intersection(modules)


def test_set_num_threads():
    with using():
        sb.set_num_threads(np.int64(3))
        for count, error in [(0, ValueError), (-1, ValueError), (2**70, ValueError), (1.5, TypeError)]:
            with pytest.raises(error, match="thread count"):
                sb.set_num_threads(count)
        assert sb.info()["threads"] == 3


def test_concurrent_callers_get_their_own_results():
    inputs = [X + i for i in range(6)] * 10
    expected = [threaded_work(x) for x in inputs[:6]] * 10
    with using(threads=3), ThreadPoolExecutor(6) as callers:
        assert list(callers.map(threaded_work, inputs)) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_call_can_use_threads():
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            threaded_work()

    with using(threads=3), ThreadPoolExecutor(1) as background:
        expected = threaded_work()
        busy = background.submit(keep_busy)
        try:
            with multiprocessing.get_context("fork").Pool(4) as children:
                assert children.map_async(threaded_work, [X] * 8).get(120) == [expected] * 8
        finally:
            stop.set()
        busy.result()
        assert threaded_work() == expected


# Where glibc's fenv_t keeps the control register, and its bits for flushing subnormals and rounding upward.
CONTROLS = {
    "x86_64": (7, {"flush to zero": 0x8040, "round upward": 0x4000}),
    "aarch64": (0, {"flush to zero": 1 << 24, "round upward": 1 << 22}),
}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="relies on the layout of glibc's fenv_t")
@pytest.mark.parametrize("mode", ["flush to zero", "round upward"])
def test_the_callers_floating_point_mode_is_ignored_and_kept(mode):
    tiny, spread = np.tile(X, (3, 1)) * np.float32(1e-20), X * 40

    def results():
        squares = sb.multiply(tiny, tiny)
        return (
            squares,
            sb.matmul(tiny, tiny.T[:, :40]),
            sb.mean(squares, 1),
            sb.softmax(spread),
            sb.exp(spread),
        )

    expected, stock = results(), tiny * tiny
    libm, original = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(original)
    changed, (word, flags) = (ctypes.c_uint32 * 8)(*original), CONTROLS[platform.machine()]
    changed[word] |= flags[mode]
    libm.fesetenv(changed)
    try:
        got = everywhere(results)
        stock_afterwards = tiny * tiny
    finally:
        libm.fesetenv(original)
    for result, wanted in zip(got, expected, strict=True):
        assert_same_bits(result, wanted)
    assert not same_bits(stock_afterwards, stock)
