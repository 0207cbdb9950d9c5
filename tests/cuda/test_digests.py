"""The kernels' own source, emulated thread by thread, against the digest file."""

import numpy as np
import pytest

from samebits import _core, _selftest
from samebits._cuda import devices
from samebits._ops import primitives
from samebits._selftest import digests

KNOWN = digests.read(digests.PATH)
CASES = {case.name: case for case in _selftest.cases_of("numpy") if not case.is_cpu_only}
KERNELS = _core.cuda_kernels()


def failures(device, prefixes):
    with devices.offloading(device):
        return [name for name in CASES if name.startswith(prefixes) and CASES[name].digest() != KNOWN[name]]


def test_every_line_holds_and_every_kernel_has_a_hand_in_one(emulator):
    before = len(emulator.launched)
    assert not failures(0, "")
    assert not failures(1, ("matmul/packed/", "convolution/2d_many"))
    launched = set(emulator.launched[before:])
    assert [name for name, source in KERNELS.items() if source not in launched] == []


def test_a_gpu_with_more_room_takes_other_routes_to_the_same_bits(emulator):
    def kernels_on(device):
        before = len(emulator.launched)
        assert not failures(device, ("matmul/packed/", "rows/softmax/float64", "attention/causal/float32"))
        return set(emulator.launched[before:])

    assert KERNELS["product_large"] in kernels_on(0) - kernels_on(1)


PLANTED = {
    "a barrier is missing": (
        *("matmul/packed/float32", "product_large", "cuda/kernels/product.h"),
        *("right.stash(stages[turn].right);\n      barrier();", "right.stash(stages[turn].right);"),
    ),
    "the lanes fold in another order": (
        *("reduce/sum_rows/float64", "sum_rows", "math/statistics.h"),
        *("lanes[i] + lanes[i + kSumLanes / 2]", "lanes[2 * i] + lanes[2 * i + 1]"),
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_changes_a_digest(emulator, fault):
    case, kernel, *edit = PLANTED[fault]
    with emulator.planted(KERNELS[kernel], *edit):
        assert failures(0, case) == [case]
    assert not failures(0, case)


def test_a_planted_write_past_the_end_is_stopped(emulator):
    edit = "cuda/kernels/movement.h", "if (thread_in(block) < a.count)", "if (thread_in(block) <= a.count)"
    with emulator.planted(KERNELS["arange"], *edit), devices.offloading(0):  # noqa: SIM117
        with pytest.raises(RuntimeError, match="outside this GPU's memory"):
            primitives.arange(np.zeros(1), 5)
