"""The frozen digests hold, and `samebits selftest` notices when they do not."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from frozen.front_end import assert_frozen
from variation import ISAS

import samebits as sb
from samebits import _core, _selftest
from samebits._cli import main
from samebits._ops import primitives
from samebits._selftest import digests
from samebits._selftest.inputs import FLOATS, Inputs

KNOWN = digests.read(digests.PATH)
TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/digests.py"))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.fixture
def few_cases(monkeypatch, tmp_path):
    """The selftest on the thin products alone. Gives its digest file, to edit."""
    cases = [case for case in _selftest.cases_of("numpy") if case.name.startswith("matmul/thin/")]
    path = tmp_path / "digests.txt"
    path.write_text("".join(f"{case.name} {KNOWN[case.name]}\n" for case in cases))
    monkeypatch.setattr(_selftest, "cases_of", lambda part: cases)
    monkeypatch.setattr(digests, "PATH", path)
    return path


def failures(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAILED")]


def test_the_build_has_the_frozen_bits_with_numpy_alone():
    blocked = "import sys; sys.modules.update(torch=None, tensorflow=None, ml_dtypes=None, pandas=None)"
    result = python("-W", "error", "-c", f"{blocked}; import samebits.__main__", "selftest")
    count = sum(_selftest.part_of(name) == "numpy" for name in KNOWN)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert ", ".join(ISAS) in result.stdout
    assert f"all {count} cases match" in result.stdout
    assert "PyTorch: not checked; add --torch" in result.stdout


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("threads", _selftest.THREAD_COUNTS)
def test_one_wrong_ulp_under_one_setting_is_named(few_cases, monkeypatch, capsys, isa, threads):
    assert main(["selftest"]) == 0
    matmul = primitives.matmul

    def faulty(a, b):
        result = matmul(a, b)
        if result.dtype == np.float32 and (_core.current_isa(), _core.thread_count()) == (isa, threads):
            result.view(np.uint32)[-1, -1] ^= 1
        return result

    before = sb.info()
    monkeypatch.setattr(primitives, "matmul", faulty)
    assert main(["selftest"]) == 1
    [line] = failures(capsys)
    assert line.rstrip("s") == f"FAILED matmul/thin/float32 differs on {isa} with {threads} thread"
    assert sb.info() == before


def test_a_missing_line_and_a_stale_line_fail(few_cases, capsys):
    few_cases.write_text(few_cases.read_text().replace("thin/float16", "gone/float16"))
    assert main(["selftest"]) == 1
    assert failures(capsys) == [
        "FAILED matmul/thin/float16 has no digest",
        "FAILED matmul/gone/float16 has a digest, but no case",
    ]


def test_a_case_that_raises_fails_by_name(few_cases, monkeypatch, capsys):
    monkeypatch.setattr(primitives, "matmul", lambda a, b: 1 / 0)
    assert main(["selftest"]) == 1
    assert "FAILED matmul/thin/float32 raised ZeroDivisionError: division by zero" in failures(capsys)


@pytest.mark.parametrize("line", ["half a line", f"matmul/thin/float32 {'0' * 16}"])
def test_a_damaged_file_cannot_be_run(few_cases, capsys, line):
    few_cases.write_text(f"{few_cases.read_text()}{line}\n")
    assert main(["selftest"]) == 2
    assert "line 5 of" in capsys.readouterr().err


def test_the_tool_adds_lines_but_changes_none_unless_forced(few_cases):
    right = digests.read(few_cases)
    others = {"torch/add/float32": "1" * 16, "torch/add/float32@2.0": "2" * 16}
    few_cases.write_text("".join(f"{name} {digest}\n" for name, digest in others.items()))
    TOOL["update"](few_cases, ["numpy"], force=False)
    assert digests.read(few_cases) == right | others
    good = few_cases.read_text()
    for bad in (good.replace(KNOWN["matmul/thin/float32"], "0" * 16), f"{good}gone {'0' * 16}\n"):
        few_cases.write_text(bad)
        with pytest.raises(SystemExit, match="1 frozen lines would change"):
            TOOL["update"](few_cases, ["numpy"], force=False)
        assert few_cases.read_text() == bad
        TOOL["update"](few_cases, ["numpy"], force=True)
        assert few_cases.read_text() == good


def unreached(*arguments):
    """What is left after each part."""
    result = python(Path(__file__).with_name("unreached.py"), *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_every_definition_has_a_case():
    left = unreached(*_selftest.PARTS)
    assert left["tensorflow"] == []
    # A composite may be one framework's alone. All the rest is checked where only NumPy is installed.
    composite = re.compile(r"samebits\._ops\.(?!primitives\.)")
    assert [name for name in left["numpy"] if not composite.match(name)] == []


def test_a_family_without_cases_is_noticed():
    left_out = (
        "adam/ numpy/erf/ numpy/integers/ activation/mish/ random/exponential/ random/without_replacement/"
    )
    fewer, every = (unreached("numpy", "--without", *names)["numpy"] for names in (left_out.split(), []))
    assert set(fewer) - set(every) == {
        "samebits._numpy_api.erf",
        "samebits._ops.activation.mish",
        "samebits._ops.primitives.adam",
        "samebits.random._draw.exponential",
        "samebits.random._draw.without_replacement",
    }


def test_no_two_cases_share_a_name():
    names = [case.name for case in _selftest.cases_of("numpy")]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("dtype", FLOATS)
def test_inputs_are_what_they_claim(dtype):
    x = Inputs("test", dtype)
    values = primitives.identity(x(4000, low=-2, high=3), None, _core.DType.float64)
    assert 0.25 <= np.abs(values).min() < 0.26 and 7.9 < np.abs(values).max() < 8
    assert 0.45 < np.mean(values < 0) < 0.55
    special = primitives.identity(x.special(), None, _core.DType.float64)
    least = {"float32": -149, "float64": -1074, "float16": -24, "bfloat16": -133}[dtype]
    assert {0, 2.0**least, -1, np.inf, -np.inf} <= set(special.tolist()) and np.isnan(special).any()


def test_only_an_untested_release_may_move_a_gradient(few_cases, monkeypatch, capsys):
    case = _selftest.cases_of("numpy")[0]._replace(name="torch/a")
    monkeypatch.setitem(_selftest.TESTED, "torch", ((2, 8), (2, 10)))

    def status(release):
        cases = {"numpy": [], "torch": [case._replace(release=release)]}
        monkeypatch.setattr(_selftest, "cases_of", cases.get)
        return main(["selftest", "--torch"])

    few_cases.write_text(f"torch/a {'0' * 16}\n")
    assert [status(release) for release in (None, (2, 10), (2, 11))] == [1, 1, 0]
    assert "note: torch/a has other bits under this untested release" in capsys.readouterr().out
    TOOL["update"](few_cases, ["torch"], force=False)
    assert digests.read(few_cases) == {"torch/a": "0" * 16, "torch/a@2.11": case.digest()}
    monkeypatch.setitem(_selftest.TESTED, "torch", ((2, 8), (2, 12)))
    assert [status(release) for release in ((2, 9), (2, 11), (2, 12))] == [1, 0, 0]
    status((2, 9))
    TOOL["update"](few_cases, ["torch"], force=False, older=True)
    assert digests.read(few_cases).items() > {("torch/a", "0" * 16), ("torch/a@<2.10", case.digest())}
    assert [status(release) for release in ((2, 8), (2, 9), (2, 10), (2, 11))] == [0, 0, 1, 0]


@pytest.mark.parametrize("framework", ["torch", "onnx", "tensorflow"])
def test_a_missing_framework_cannot_be_checked(framework):
    code = f"import sys, samebits._selftest as s; del s.PARTS['numpy']; sys.modules['{framework}'] = None"
    result = python("-c", f"{code}; import samebits.__main__", "selftest", f"--{framework}")
    assert result.returncode == 2 and f"pip install {framework}" in result.stderr


def test_the_scikit_learn_front_end_has_the_frozen_bits():
    assert _selftest.check("sklearn", KNOWN) == (len(_selftest.cases_of("sklearn")), {}, [])


def test_the_pytorch_front_end_has_the_frozen_bits_and_a_case_for_every_op():
    assert_frozen("torch")


def test_the_onnx_front_end_has_the_frozen_bits_without_torch_and_a_case_for_every_op():
    from samebits.onnx._table import ENTRIES

    code = "import sys, samebits._selftest as s; del s.PARTS['numpy']"
    blocked = "sys.modules.update(torch=None, onnxruntime=None)"
    result = python("-W", "error", "-c", f"{code}; {blocked}; import samebits.__main__", "selftest", "--onnx")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    names = [case.name for case in _selftest.cases_of("onnx")]
    assert f"ONNX: all {len(names)} cases match" in result.stdout
    computing = {name for name, entry in ENTRIES.items() if entry.kind.name in ("KERNEL", "DECOMPOSITION")}
    assert computing - {name.rpartition("/")[2] for name in names} == set()
