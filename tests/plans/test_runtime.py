"""The GIL, concurrent callers, fork, Ctrl-C and the end of the interpreter."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from plans.support import integer, plan_for, repeat
from variation import using

import samebits as sb
from samebits._ops import primitives as p
from samebits._ops.arrays import DType
from samebits._ops.graph import Type, on_host

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), np.float32)


def model(x):
    def step(_, h):
        (h,) = on_host(lambda a: [a], [h], [Type(DType.float32, (None, 64))])
        return [p.tanh(p.add(p.matmul(h, WEIGHTS), p.multiply(x, 0.5)))]

    return repeat(integer(6), step, x)


PLAN = plan_for(model, WEIGHTS)


def digest_for(rows, function=PLAN):
    return sb.digest(function(np.random.default_rng(rows).standard_normal((rows, 64), np.float32))[0])


def run_script(code):
    """In a process of its own, which a time limit can end even if it never lets go of the GIL."""
    prelude = """
import os, signal, sys, threading, time
import numpy as np
from samebits._ops import primitives as p
from samebits._ops.graph import Type, loop, on_host, record
from samebits._ops.arrays import DType

def while_first_is_set(body):
    types = [Type(DType.int64, (1,)), Type(DType.float32, (None, None))]
    return record(lambda flags, x: loop(lambda _: flags[0], body, [x]), types)

flags, x = np.ones(1, np.int64), np.ones((64, 64), np.float32)
"""
    result = subprocess.run(
        [sys.executable, "-c", prelude + code], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_python_runs_while_a_plan_does():
    """If the plan let go of the GIL only now and then, the other thread would not finish in time."""
    code = """
sys.setswitchinterval(1000)  # so that no thread is made to give up the GIL
plan, started = while_first_is_set(lambda y: [p.add(y, 1)]), threading.Event()

def stop():
    started.wait()
    for _ in range(20_000):
        time.sleep(0)  # each needs the GIL anew
    flags[0] = 0

threading.Thread(target=stop).start()
started.set()
print(plan(flags, x)[0].min() > 1)
"""
    assert run_script(code) == ["True"]


@pytest.mark.parametrize("body", ["y", "p.matmul(y, y)"])
def test_ctrl_c_ends_an_endless_loop_and_the_plan_still_works(body):
    code = f"""
plan = while_first_is_set(lambda y: [{body}])
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    plan(flags, x)
except KeyboardInterrupt:
    print("interrupted", plan(flags * 0, x)[0].sum())
"""
    assert run_script(code) == ["interrupted", "4096.0"]


@pytest.mark.parametrize(
    "work",
    [
        "while_first_is_set(lambda y: [p.add(y, 1)])(flags, x)",
        "while_first_is_set(lambda y: on_host(lambda a: [time.sleep(0.01) or a], [y], [y.type]))(flags, x)",
        "[p.matmul(x, x).size for _ in iter(int, 1)]",
    ],
    ids=["a plan", "a call back", "eager calls"],
)
def test_the_interpreter_can_end_while_a_daemon_thread_works(work):
    code = f"""
class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

threading.Thread(target=lambda: {work}, daemon=True).start()
time.sleep(0.1)
sys.last = SlowToGo()
print("ending")
"""
    assert run_script(code) == ["ending"]


def test_concurrent_callers_of_one_plan_get_their_own_results():
    sizes = [1, 300, 33, 0, 70, 2] * 10
    expected = {rows: digest_for(rows, model) for rows in set(sizes)}
    with using(threads=3), ThreadPoolExecutor(6) as callers:
        assert list(callers.map(digest_for, sizes)) == [expected[rows] for rows in sizes]
    assert len(set(expected.values())) == len(expected)


def test_a_result_outlives_the_thread_that_made_it():
    with ThreadPoolExecutor(1) as caller:
        (result,) = caller.submit(PLAN, WEIGHTS).result()
    PLAN(WEIGHTS * 2)
    assert sb.digest(result) == sb.digest(model(WEIGHTS)[0])


def test_a_call_back_may_run_the_same_plan():
    def factorial(n):
        (below,) = on_host(lambda m: plan(m - 1) if m > 1 else [np.array(1)], [n], [n.type])
        return [p.integer_multiply(n, below)]

    plan = plan_for(factorial, np.array(0))
    assert plan(np.array(6)) == [720] and plan.host_calls == 6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_run_can_use_the_plan():
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            digest_for(300)

    with using(threads=3), ThreadPoolExecutor(1) as background:
        expected = digest_for(300, model)
        busy = background.submit(keep_busy)
        try:
            with multiprocessing.get_context("fork").Pool(4) as children:
                assert children.map_async(digest_for, [300] * 8).get(120) == [expected] * 8
        finally:
            stop.set()
        busy.result()
