"""Gives a target the same start on every machine, without importing a framework that it does not use."""

import importlib
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

import numpy as np

from samebits._audit.uncovered import AfterImport

_ONLY_WARN = 1


def seed() -> None:
    """Keras takes its layers' seeds from Python's generator."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(0)


@contextmanager
def _filling_new_memory(torch: ModuleType) -> Iterator[None]:
    """For a buffer that a model makes with `empty`, and fills in part when it runs."""
    # Unlike `use_deterministic_algorithms`, this does not take seconds to import the compiler.
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(_ONLY_WARN)
    try:
        yield
    finally:
        if torch.get_deterministic_debug_mode() == _ONLY_WARN:  # else the target made its own choice
            torch.set_deterministic_debug_mode(before)


@contextmanager
def loading(invariant: bool) -> Iterator[None]:
    """With `invariant`, torch's initial weights and computed buffers are made under samebits too."""
    with ExitStack() as stack:

        def prepare_torch(torch: ModuleType) -> None:
            torch.manual_seed(0)
            stack.enter_context(_filling_new_memory(torch))
            if invariant:
                importlib.import_module("samebits.torch")

        def prepare_tensorflow(tensorflow: ModuleType) -> None:
            tensorflow.random.set_seed(0)
            random.seed(0)  # importing it, or Keras, draws from this generator

        actions: dict[str, Callable[[ModuleType], object]] = {
            "tensorflow": prepare_tensorflow,
            "keras": lambda _: random.seed(0),
            "samebits.torch": lambda front_end: invariant and stack.enter_context(front_end.invariant()),
            "torch": prepare_torch,
        }
        loaded = {name: actions.pop(name) for name in [*actions] if sys.modules.get(name)}
        sys.meta_path.insert(0, finder := AfterImport(actions))
        stack.callback(sys.meta_path.remove, finder)
        seed()
        for name, action in loaded.items():
            action(sys.modules[name])
        yield
