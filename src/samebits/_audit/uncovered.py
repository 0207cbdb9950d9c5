"""What a user's code computed beside samebits, which `--invariant` and `samebits run` then point out.

A note states only what was seen, so having none proves nothing. No library is imported for this: each is
watched from when the user's code imports it.
"""

import ast
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from samebits._support.wording import listing

_ESTIMATOR_METHODS = {"fit", "fit_predict", "fit_transform", "partial_fit", "transform", "inverse_transform"}
_ESTIMATOR_METHODS |= {"decision_function", "kneighbors", "predict", "predict_log_proba", "predict_proba"}
# These only pass data on, or handle labels.
_NO_ARITHMETIC = (
    "sklearn.compose",
    "sklearn.model_selection",
    "sklearn.pipeline",
    "sklearn.preprocessing._label",
)
_RUNNING_STATISTICS = ("sum", "mean", "var", "std", "skew", "kurt", "cov", "corr")
_NUMPY_PRODUCTS = {"corrcoef", "cov", "dot", "einsum", "inner", "linalg", "matmul", "polyfit", "tensordot"}


class _AfterImport:
    """A finder that hands each of some modules to its action, once that module has loaded."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._actions else None
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader

            def load(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                self._actions[name](module)

            loader.exec_module = load
        return spec


def _stock_call(frame: FrameType | None) -> str | None:
    """The outermost method of an unwrapped estimator that is running, if no wrapped one has called it."""
    found = None
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("samebits.sklearn"):
            return None
        is_method = module.startswith("sklearn.") and frame.f_code.co_name in _ESTIMATOR_METHODS
        if is_method and (owner := frame.f_locals.get("self")) is not None:
            kind = type(owner)
            found = (
                found
                if kind.__module__.startswith(_NO_ARITHMETIC)
                else f"{kind.__name__}.{frame.f_code.co_name}"
            )
        frame = frame.f_back
    return found


def _numpy_products(source: bytes) -> list[str]:
    """Those that the source names through `import numpy`. The operator @ does not show whose it is."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names = {alias.asname or alias.name for alias in imported if alias.name == "numpy"}
    uses = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr in _NUMPY_PRODUCTS]
    return sorted({f"numpy.{use.attr}" for use in uses if getattr(use.value, "id", None) in names})


class Watch:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._estimators: set[str] = set()
        self._statistics: set[str] = set()

    def _before(self, owner: Any, name: str, note: Callable[[], None]) -> None:
        stock = vars(owner).get(name) if owner else None
        if stock is None:  # another release
            return

        @functools.wraps(stock)
        def noting(*args: Any, **kwargs: Any) -> Any:
            note()
            return stock(*args, **kwargs)

        setattr(owner, name, noting)
        self._undo.callback(setattr, owner, name, stock)

    def estimators(self, base: ModuleType) -> None:
        """Every estimator asks for its tags when it checks its input."""

        def note() -> None:
            if call := _stock_call(sys._getframe()):
                self._estimators.add(call)

        self._before(getattr(base, "BaseEstimator", None), "__sklearn_tags__", note)

    def windows(self, rolling: ModuleType) -> None:
        for name in _RUNNING_STATISTICS:
            self._before(
                getattr(rolling, "Rolling", None), name, functools.partial(self._statistics.add, name)
            )

    def notes(self, script: str | None) -> list[str]:
        """`script` is the path of the user's own source, if there is one."""
        notes, products = [], []
        if script is not None:
            with suppress(OSError, SyntaxError, ValueError):
                products = _numpy_products(Path(script).read_bytes())
        if self._estimators:
            calls = listing(sorted(self._estimators))
            notes.append(f"not covered: scikit-learn's {calls} ran unwrapped; use samebits.sklearn.wrap")
        if self._statistics:
            names = listing(sorted(self._statistics))
            notes.append(f"not covered: pandas' rolling {names} ran; use samebits.rolling")
        if products:
            notes.append(
                f"not covered: the source uses {listing(products)}; use samebits.matmul and samebits.linalg"
            )
        if "tensorflow" in sys.modules and "samebits.tensorflow" not in sys.modules:
            notes.append(
                "not covered: TensorFlow was imported, and nothing of it wrapped; use samebits.tensorflow"
            )
        return notes


@contextmanager
def watching() -> Iterator[Watch]:
    with ExitStack() as undo:
        watch = Watch(undo)
        actions: dict[str, Any] = {
            "sklearn.base": watch.estimators,
            "pandas.core.window.rolling": watch.windows,
        }
        for name in [name for name in actions if sys.modules.get(name)]:
            actions.pop(name)(sys.modules[name])
        finder = _AfterImport(actions)
        sys.meta_path.insert(0, finder)
        try:
            yield watch
        finally:
            with suppress(ValueError):
                sys.meta_path.remove(finder)
