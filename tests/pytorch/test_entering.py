"""Each exit ends its own block, in any order and at any moment."""

import asyncio
import contextlib
import gc
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from bits import assert_same_bits, same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch.support import is_on, normal
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.flop_counter import FlopCounterMode

import samebits as sb
import samebits.torch as sbt

REFUSED = {"i0": torch.i0, "special_i1": torch.special.i1, "linalg_eig": torch.linalg.eig}


def runs(name):
    try:
        REFUSED[name](torch.eye(2))
    except sb.UnsupportedError:
        return False
    return True


def has_function_mode():
    return torch.overrides.has_torch_function((torch.empty(0),))


def is_off():
    return not is_on() and not has_function_mode()


def interleave(first, second):
    """Two tasks enter their blocks. The second acts while the first is inside, and after it has left."""
    (block_a, act_a), (block_b, act_b) = first, second

    async def a(steps):
        with block_a:
            await steps.wait()
            await steps.wait()
            result = act_a()
        await steps.wait()
        return result

    async def b(steps):
        with block_b:
            await steps.wait()
            during = act_b()
            await steps.wait()
            await steps.wait()
            return during, act_b()

    async def both():
        steps = asyncio.Barrier(2)
        return await asyncio.gather(a(steps), b(steps))

    return asyncio.run(both())


@pytest.mark.parametrize("lenient_first", [True, False])
def test_no_task_gains_or_loses_an_allowance(lenient_first):
    def act():
        return is_on(), runs("i0")

    lenient, strict = sbt.invariant(allow=["i0"]), sbt.invariant()
    first, second = (lenient, strict) if lenient_first else (strict, lenient)
    a, b = interleave((first, act), (second, act))
    assert (a, b) == ((True, lenient_first), ((True, not lenient_first),) * 2)
    assert not strict.stock_ops
    assert is_off()


def test_tasks_may_share_a_block():
    block, act = sbt.invariant(allow=["i0"]), lambda: is_on() and runs("i0")
    assert interleave((block, act), (block, act)) == [True, (True, True)]
    assert is_off()


def test_a_task_inherits_the_block_that_starts_it():
    async def child():
        return is_on() and runs("i0")

    with sbt.invariant(allow=["i0"]):
        assert asyncio.run(child())


def test_a_task_with_no_block_has_the_terms_of_the_one_that_holds_the_mode_on():
    async def hold(block, done):
        with block:
            await done.wait()

    async def handle(block):
        holder = asyncio.create_task(hold(block, done := asyncio.Event()))
        await asyncio.sleep(0)
        padded = pad_packed_sequence(pack_padded_sequence(torch.ones(5, 1), [2]))[0]
        seen = is_on(), runs("i0"), runs("linalg_eig"), len(padded)
        done.set()
        await holder
        return seen

    block = sbt.invariant(allow=["i0"], remember_padding=True)
    assert asyncio.run(handle(block)) == (True, True, False, 5)
    assert block.stock_ops == {"i0": 1}


def test_remembered_padding_belongs_to_its_task():
    def length():
        return len(pad_packed_sequence(pack_padded_sequence(torch.ones(5, 1), [2]))[0])

    assert interleave((sbt.invariant(remember_padding=True), length), (sbt.invariant(), length)) == [
        5,
        (2, 2),
    ]


def test_seeded_noise_belongs_to_its_task():
    model, x = nn.Dropout(0.5), torch.ones(1, 64)
    blocks = [sbt.seeded(model, 0, step=0, rows=[row]) for row in (1, 2)]
    with blocks[0]:
        first = model(x)
    with blocks[1]:
        second = torch.cat([model(x), model(x)])
    a, b = interleave(*((block, lambda: model(x)) for block in blocks))
    assert_same_bits(a, first)
    assert_same_bits(torch.cat(b), second)
    assert not same_bits(first, b[0])
    assert is_off()


def holding(block):
    with block:
        yield


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.permutations([*REFUSED] * 2))
def test_generators_may_end_their_blocks_in_any_order(steps):
    generators, inside = {name: holding(sbt.invariant(allow=[name])) for name in REFUSED}, set()
    for name in steps:
        next(generators[name], None)
        inside ^= {name}
        assert is_on() == has_function_mode() == bool(inside)
        assert {name for name in REFUSED if runs(name)} == (inside or set(REFUSED))


def test_a_block_that_ends_under_another_mode_leaves_that_mode_on():
    next(generator := holding(sbt.invariant()))
    with FlopCounterMode(display=False) as counter:
        generator.close()
        assert not is_on()
        torch.ones(2, 3) @ torch.ones(3, 4)
    assert counter.get_total_flops() == 48
    assert is_off()


def test_a_graph_is_covered_while_an_earlier_block_is_still_open():
    x = normal(5, 70).requires_grad_()

    async def wait(done):
        with sbt.invariant():
            await done.wait()

    async def main():
        other = asyncio.create_task(wait(done := asyncio.Event()))
        await asyncio.sleep(0)
        with sbt.invariant():
            y = x.tanh().exp().sum()
            expected = torch.autograd.grad(y, x, retain_graph=True)[0]
        got = await asyncio.to_thread(torch.autograd.grad, y, x)
        done.set()
        await other
        assert_same_bits(got[0], expected)
        assert not same_bits(torch.autograd.grad(x.tanh().exp().sum(), x)[0], expected)

    asyncio.run(main())


def test_a_block_that_moved_to_another_thread_says_so():
    generator = holding(sbt.invariant())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, generator).result()
    with pytest.raises(RuntimeError, match="not open on this thread"):
        next(generator)


LAYER, ROW = nn.Linear(2, 2), torch.ones(1, 2)
WRAPPED, SEEDED = sbt.wrap(LAYER), sbt.seeded(LAYER, 0, step=0, rows=[0])


def in_a_block():
    with sbt.invariant():
        ROW.norm()  # written in Python, so torch lends the function mode out


def in_a_seeded_block():
    with SEEDED:
        ROW + 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("outer", [False, True], ids=["alone", "nested"])
@pytest.mark.parametrize("work", [in_a_block, in_a_seeded_block, lambda: WRAPPED(ROW)])
def test_ctrl_c_at_any_moment_leaves_the_mode_as_it_was(work, outer):
    def sweep():
        with sbt.invariant() if outer else contextlib.nullcontext():
            work()
            for moment in itertools.count():
                moments = itertools.count()

                # Python runs signal handlers as a function starts or resumes, and after a native call.
                def interrupt(frame, event, argument, moment=moment, moments=moments):
                    if event in ("call", "c_return") and next(moments) == moment:
                        raise KeyboardInterrupt

                with contextlib.suppress(KeyboardInterrupt):
                    sys.setprofile(interrupt)
                    work()
                    sys.setprofile(None)
                assert is_on() == has_function_mode() == outer, moment
                if next(moments) <= moment:
                    break
        gc.collect()
        assert moment > 30
        assert is_off()

    with ThreadPoolExecutor(1) as fresh_thread:  # so that a failure leaves no mode on for other tests
        fresh_thread.submit(sweep).result()


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
def test_flushing_that_is_switched_on_inside_the_block_waits_for_its_end(grad_mode):
    x = torch.full((3,), 1e-40, dtype=torch.float64)
    expected = x.numpy().astype("f4")

    def narrow():
        with sbt.invariant(), grad_mode():
            assert torch.set_flush_denormal(True)
            inside, positive = x.float(), x.float() > 0
        return inside, positive, x.float()

    with ThreadPoolExecutor(1) as fresh_thread:
        inside, positive, after = fresh_thread.submit(narrow).result()
    assert_same_bits(inside, expected)
    assert positive.all()
    assert not after.any()
