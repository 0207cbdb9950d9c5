"""Nothing that torch does around an op is lost under the mode, and each refused op can be allowed."""

import pytest


@pytest.fixture(
    scope="module",
    params=[2, pytest.param(20, marks=pytest.mark.slow)],
    ids=["thinned", "many"],
)
def report(request, script):
    return script("coverage/around.py", "--samples", request.param)


@pytest.mark.parametrize(
    ("sweep", "at_least"),
    [
        ("versions", 2500),
        ("autocast", 1000),
        ("lazy_bits", 3000),
        ("vmap", 2000),
        ("boolean_bytes", 600),
        ("allow", 400),
    ],
)
def test_no_sample_has_a_fault(report, sweep, at_least):
    assert report[sweep]["faults"] == {}
    assert report[sweep]["compared"] >= at_least
