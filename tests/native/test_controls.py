"""The driver computes real values, its digests see one bit, and each sanitizer catches a planted fault."""

import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, find, settings
from native.cases import FAMILIES, NATIVE, Case, cases, dense
from native.programs import Driver, DriverStopped

import samebits as sb

A, B, OUT = (
    dense("float32", [9, 70], "tame", 1),
    dense("float32", [70, 33], "tame", 2),
    dense("float32", [9, 33]),
)


def product(a=A, b=B, out=OUT, wide=False):
    return Case("matmul", wide=wide, a=a, b=b, out=out)


@pytest.mark.parametrize("form", ["host", "other_cpu"])
def test_the_values_are_those_of_the_extension_and_near_float64(form):
    with closing(Driver(form, "--values")) as driver:
        answer = driver.run(product(), list(driver.lanes)[-1])
    a, b, out = (
        np.array([int(word, 16) for word in answer[name].split(",")], np.uint32)
        .view(np.float32)
        .reshape(x.shape)
        for name, x in (("a", A), ("b", B), ("out", OUT))
    )
    assert len(np.unique(a)) == a.size
    assert sb.digest(out) == sb.digest(sb.matmul(a, b))
    np.testing.assert_allclose(out, a.astype(float) @ b.astype(float), atol=1e-5)


def test_another_rounding_changes_the_digest_of_the_output_alone():
    with closing(Driver("host")) as driver:
        narrow, wide = driver.run(product()), driver.run(product(wide=True))
    assert [name for name in narrow if narrow[name] != wide[name]] == ["out"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_writes_its_output(family):
    with closing(Driver("host")) as driver:

        def writes(case):
            out, nothing = case.arguments["out"], dense("float32", [0])
            before = driver.run(Case("unary", op="identity", x=nothing, out=nothing, untouched=out))
            return driver.run(case)["out"] != before["untouched"]

        assert find(cases(family), writes, settings=settings(derandomize=True, phases=[Phase.generate]))


def test_every_driver_that_python_calls_has_a_family():
    def included(folder):
        return {
            name
            for path in folder.glob("*.cpp")
            for name in re.findall(r"cpu/drivers/\w+\.h", path.read_text())
        }

    assert included(NATIVE / "ops") <= included(NATIVE.parent / "tests/native/driver")


@pytest.mark.parametrize(
    ("setting", "agrees"), [(None, True), ("swapped", True), ("swapped_later", False)], ids=str
)
def test_the_probe_decides_on_bfloat16_dot_products(monkeypatch, setting, agrees):
    """The last shows that they are used, and that only the probe stands between them and other bits."""
    if setting:
        monkeypatch.setenv("PAIR_DOTS", setting)
    a, b = dense("bfloat16", [7, 400], "tame", 1), dense("bfloat16", [400, 130], "tame", 2)
    case = Case("packed_matmul", a=a, b=b, relu=False, norm=False, out=dense("float32", [7, 130]))
    with closing(Driver("host")) as host, closing(Driver("sixteen")) as emulated:
        assert (emulated.run(case) == host.run(case)) == agrees


SHORT_B = product(b=replace(B, shape=(69, 33)))
LONG = dense("float32", [4, 500_000], "tame")
SHARED_OUT = Case("unary", op="exp", x=LONG, out=replace(LONG, strides=(0, 1)))
OVERFLOW = Case(
    "convolution",
    groups=1,
    axis0=(1, 1, 1, 0, 1),
    axis1=(1, 1, 1, 0, 1),
    axis2=(2, 1, 2**62, -(2**62), 1),
    x=dense("float32", [1, 1, 1, 1, 9], "tame"),
    weights=dense("float32", [1, 2], "tame"),
    out=dense("float32", [1, 1, 1, 1, 9]),
)


@pytest.mark.parametrize(
    ("form", "case", "report"),
    [
        ("host", SHORT_B, "status -"),
        ("address", SHORT_B, "heap-buffer-overflow"),
        ("sixteen", SHORT_B, "heap-buffer-overflow"),
        ("address", OVERFLOW, "signed integer overflow"),
        ("thread", SHARED_OUT, "data race"),
    ],
    ids=["guard page", "overrun", "overrun at 16 lanes", "overflow", "race"],
)
def test_a_planted_fault_is_caught(form, case, report):
    with pytest.raises(DriverStopped, match=report), closing(Driver(form)) as driver:
        driver.run(case, threads=4)
