"""These tests run on a GPU if torch has one, and else on the stand-in.

They are collected only if nothing else is: `pytest tests/cuda/front_end`. test_front_end.py does that.
"""

import contextlib
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def _runs_alone(config):
    return all(Path(argument.partition("::")[0]).resolve().is_relative_to(HERE) for argument in config.args)


def pytest_ignore_collect(config):
    return None if _runs_alone(config) else True


def pytest_configure(config):
    if _runs_alone(config):
        import torch

        if not torch.cuda.is_available():
            from cuda.front_end import stand_in

            stand_in.install()


@pytest.fixture
def set_flag():
    """torch's flags are no attributes that `monkeypatch` could restore."""
    with contextlib.ExitStack() as undo:

        def change(owner, name, value):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        yield change


@pytest.fixture
def deterministic_algorithms():
    import torch

    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
