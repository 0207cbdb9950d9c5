"""`samebits run`, with Python itself as the reference."""

import pytest

from samebits._cli import main

RUN = ("-m", "samebits", "run")

SURROUNDINGS = """
import atexit, pickle, sys, threading
import neighbour
class Own: pass
def late():
    threading.main_thread().join()
    print(type(pickle.loads(pickle.dumps(Own()))))
print(sys.argv, sys.path, __name__, __file__, __spec__, __package__, type(__builtins__), neighbour.VALUE)
print(vars(sys.modules["__main__"]) is globals())
atexit.register(print, "at exit")
threading.Thread(target=late).start()
sys.exit(7)
"""

SCRIPTS = {
    "surroundings": SURROUNDINGS,
    "traceback": "def fail():\n    raise ValueError('no') from KeyError(1)\nfail()\n",
    "syntax error": "print('never')\nx = (\n",
    "interrupt": "raise KeyboardInterrupt\n",
}

EVERYWHERE = """
import atexit, concurrent.futures, multiprocessing, threading
import torch
import samebits as sb

@torch.library.custom_op("test::uncovered", mutates_args=())
def uncovered(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

def probe():
    x = torch.arange(64 * 300).reshape(64, 300).float() / 7001
    try:
        uncovered(x)
    except sb.UnsupportedError:
        return sb.digest(x @ x.T) == sb.digest(sb.matmul(x.numpy(), x.numpy().T))
    return False

AT_IMPORT = probe()

def report(place):
    print(place, AT_IMPORT and probe(), flush=True)

if __name__ == "__main__":
    report("main")
    for method in ("fork", "spawn"):
        worker = multiprocessing.get_context(method).Process(target=report, args=[method])
        worker.start()
        worker.join()
    timer = threading.Timer(0, report, ["subclass"])
    timer.start()
    timer.join()
    concurrent.futures.ThreadPoolExecutor().submit(report, "pool").result()
    atexit.register(report, "exit")
"""
PLACES = ["main", "fork", "spawn", "subclass", "pool", "exit"]

UNCOVERED = """
import torch
print(torch.linalg.svd(torch.eye(2)).S.tolist())
torch.special.bessel_j0(torch.eye(2))
"""


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_cannot_tell_it_from_python(python, tmp_path, name):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/script.py").write_text(SCRIPTS[name])
    (tmp_path / "job/neighbour.py").write_text("VALUE = 5")
    argv = ("job/script.py", "--", "--allow", "x", "-h", "", "a b")
    ours, stock = python(*RUN, *argv), python(*argv)
    assert stock.returncode != 0
    assert (ours.returncode, ours.stdout, ours.stderr) == (stock.returncode, stock.stdout, stock.stderr)


def test_threads_workers_and_exit_handlers_are_covered(python, tmp_path):
    (tmp_path / "script.py").write_text(EVERYWHERE)
    ours, stock = (python(*run, "script.py", OMP_NUM_THREADS="1") for run in (RUN, ()))
    assert ours.stdout.splitlines() == [f"{place} True" for place in PLACES], ours.stderr
    assert stock.stdout.splitlines() == [f"{place} False" for place in PLACES], stock.stderr
    assert ours.returncode == 0


def test_allowed_ops_run_and_are_listed_and_others_are_refused(python, tmp_path):
    (tmp_path / "script.py").write_text(UNCOVERED)
    result = python(*RUN, "--allow", "linalg_qr,linalg_svd", "--allow", "linalg_eig", "script.py")
    assert (result.returncode, result.stdout) == (1, "[1.0, 1.0]\n")
    assert "UnsupportedError: aten.special_bessel_j0" in result.stderr
    assert "script.py:4" in result.stderr
    assert result.stderr.endswith("samebits run: ran with stock bits: linalg_svd (1)\n")


@pytest.mark.parametrize(
    ("source", "is_idle"),
    [
        ("import numpy, sys; numpy.ones(3).sum(); sys.exit()", True),
        ("import torch; torch.set_grad_enabled(False); torch.zeros(3).exp()", False),
    ],
)
def test_a_script_that_ran_no_op_is_told_so(python, tmp_path, source, is_idle):
    (tmp_path / "script.py").write_text(source)
    result = python(*RUN, "script.py")
    assert result.returncode == 0
    assert ("ran no PyTorch op" in result.stderr) == is_idle


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ([], "name the script"),
        (["missing.py"], "missing.py"),
        (["."], "directory"),
        (["--allow", "nonsense", __file__], "nonsense"),
    ],
)
def test_what_cannot_run_gives_one_line_and_status_2(argv, cause, capsys):
    assert main(["run", *argv]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
