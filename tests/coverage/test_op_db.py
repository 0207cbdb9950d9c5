"""PyTorch's own samples: each op agrees with stock and keeps its bits, or is refused by name."""

import pytest


@pytest.fixture(
    scope="module",
    params=[("--samples", 3), pytest.param((), marks=pytest.mark.slow)],
    ids=["thinned", "all"],
)
def options(request):
    return request.param


@pytest.fixture(scope="module")
def verdicts(script, options):
    return script("coverage/sweep.py", *options)


def test_nothing_gives_a_wrong_value_other_bits_or_another_error(verdicts):
    assert {name: verdict["wrong"][0] for name, verdict in verdicts.items() if verdict["wrong"]} == {}


@pytest.mark.parametrize(("kind", "at_least"), [("op", 580), ("module", 100)])
def test_nineteen_in_twenty_run(verdicts, kind, at_least):
    entries = [verdict for name, verdict in verdicts.items() if name.startswith(kind)]
    running = [verdict for verdict in entries if verdict["samples"] and not verdict["refused"]]
    assert len(entries) >= at_least
    assert len(running) >= 0.95 * len(entries)


def test_the_sweep_sees_a_refusal(verdicts):
    assert "linalg_eig has no invariant kernel" in verdicts["op linalg.eig"]["refused"][0]


def test_the_sweep_sees_planted_faults(script):
    wrong = {name: " ".join(verdict["wrong"]) for name, verdict in script("coverage/planted.py").items()}
    assert "not close" in wrong["exp"]
    assert "bits differ when strided" in wrong["atan"]
    assert "bits differ on two threads" in wrong["asinh"]
    assert "KeyError" in wrong["tan"]
    assert wrong["tanh"] == ""


def test_a_cpu_without_vectors_gives_the_same_bits(script, options, verdicts):
    plain = script("coverage/sweep.py", "--digests", *options, plain_cpu=True)
    assert len({verdict["digest"] for verdict in plain.values()}) > 400
    assert [name for name, verdict in verdicts.items() if plain[name]["digest"] != verdict["digest"]] == []
