"""One plan has the bits of eager calls, at every size."""

from collections import Counter

import numpy as np
import pytest
from bits import assert_same_bits
from core.exact_arrays import assert_identical
from plans import programs
from plans.programs import Program
from variation import using

from samebits._ops.formula import formula
from samebits._ops.graph import Value, record

# With the programs' 3 to 67 columns, these lie on both sides of the 4,096 elements where fusion changes.
ROWS = (5, 0, 1, 131, 2, 1403)
GROUPS = [*range(2), *(pytest.param(group, marks=pytest.mark.slow) for group in range(2, 100))]
SEEDS_IN_A_GROUP = 40


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def check(seed):
    program = Program(seed)
    plan, runs = record(program, program.types), []
    for rows in ROWS[: None if seed % 4 == 0 else -1]:
        inputs = program.inputs(rows)
        with using(threads=1 + seed % 3):
            runs.append((rows, inputs, plan(*inputs)))
    # Only now, so that a later run would have overwritten a result whose memory it reused.
    for rows, inputs, results in runs:
        for given, untouched in zip(inputs, program.inputs(rows), strict=True):
            assert_identical(given, untouched)
        for i, (got, expected) in enumerate(zip(results, program(*inputs), strict=True)):
            assert_same_bits(got, expected, f"in result {i} of seed {seed}, with {rows} rows")
        for i, result in enumerate(results):
            others = [*inputs, *results[:i], *results[i + 1 :]]
            assert not result.flags.writeable or not any(np.may_share_memory(result, x) for x in others)


@pytest.mark.parametrize("group", GROUPS)
def test_a_plan_has_the_bits_of_eager_calls(group):
    for seed in range(group * SEEDS_IN_A_GROUP, (group + 1) * SEEDS_IN_A_GROUP):
        check(seed)


def test_a_fusion_that_skipped_one_rounding_would_be_caught(monkeypatch):
    rounded_once = formula(lambda a, b, c: (a - b) * 0.3 + c)
    first, each_step, last = programs.TERNARY

    def faulty(*operands, **options):
        recording = any(isinstance(x, Value) for x in operands)
        return (rounded_once if recording else each_step)(*operands, **options)

    monkeypatch.setattr(programs, "TERNARY", [first, faulty, last])
    with pytest.raises(AssertionError, match="values differ"):
        for seed in range(SEEDS_IN_A_GROUP):
            check(seed)


def test_the_programs_are_varied_and_their_results_tell_faults_apart():
    names, floats = Counter(), []
    for program in map(Program, range(SEEDS_IN_A_GROUP)):
        names.update(record(program, program.types).op_names())
        floats += [x for x in program(*program.inputs(5)) if x.dtype.kind == "f" and x.size > 1]
    wanted = "formula loop branch host unstack set stack scatter_add copy gather where matmul slice_axis"
    assert min(names[name] for name in wanted.split()) >= 5
    assert np.mean([np.isfinite(x).all() and x.min() < x.max() for x in floats]) > 0.6
