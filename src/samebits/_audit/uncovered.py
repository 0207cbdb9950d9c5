"""What a user's code computed beside samebits, which `--invariant` and `samebits run` then point out.

A note states only what was seen, so having none proves nothing. No library is imported for this: each is
watched from when the user's code imports it.
"""

import ast
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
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
_WEIGHTED_STATISTICS = ("sum", "mean", "var", "std", "cov", "corr")
_PRODUCT = re.compile(
    r"numpy\.(corrcoef|cov|dot|einsum|inner|matmul|polyfit|tensordot)|(numpy|scipy)\.linalg\.[a-z]\w*"
)


class AfterImport:
    """A finder that hands each of some modules to its action, once that module has loaded."""

    def __init__(self, actions: Mapping[str, Callable[[ModuleType], object]]) -> None:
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


def _stock_call(frame: FrameType | None) -> tuple[str, bool] | None:
    """The outermost method of an unwrapped estimator that is running, and whether `allow=` names it.

    Any other that a wrapped estimator has called is a part of that one's own work.
    """
    name = call = None
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("samebits.sklearn"):
            allowed = getattr(frame.f_locals.get("self"), "_allowed", ())
            return (call, True) if call and name in allowed else None
        is_method = module.startswith("sklearn.") and frame.f_code.co_name in _ESTIMATOR_METHODS
        owner = frame.f_locals.get("self") if is_method else None
        if owner is not None and not type(owner).__module__.startswith((*_NO_ARITHMETIC, "samebits")):
            name = type(owner).__name__
            call = f"{name}.{frame.f_code.co_name}"
        frame = frame.f_back
    return (call, False) if call else None


def _imports(nodes: list[ast.AST]) -> dict[str, str]:
    """The full name that each imported name stands for."""
    names: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            names |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
        elif isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                names[each.asname or top] = each.name if each.asname else top
    return names


def _stock_products(source: bytes) -> list[str]:
    """Those of NumPy and SciPy that the source names. The operator @ does not show whose it is."""
    nodes = list(ast.walk(ast.parse(source)))
    imports, found = _imports(nodes), set()
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            first, dot, rest = ast.unparse(node).partition(".")
            if _PRODUCT.fullmatch(name := imports.get(first, "?") + dot + rest):
                found.add(name)
    return sorted(found)


class Watch:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._estimators: set[tuple[str, bool]] = set()
        self._statistics: set[str] = set()
        self._weighted: set[str] = set()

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

    def weighted_windows(self, ewm: ModuleType) -> None:
        for name in _WEIGHTED_STATISTICS:
            owner = getattr(ewm, "ExponentialMovingWindow", None)
            self._before(owner, name, functools.partial(self._weighted.add, name))

    def notes(self, script: str | None) -> list[str]:
        """`script` is the path of the user's own source, if there is one."""
        notes, products = [], []
        if script is not None:
            with suppress(OSError, SyntaxError, ValueError):
                products = _stock_products(Path(script).read_bytes())
        for allowed, how in (False, "unwrapped; use samebits.sklearn.wrap"), (True, "on stock, by allow="):
            if calls := sorted(call for call, is_allowed in self._estimators if is_allowed == allowed):
                notes.append(f"not covered: scikit-learn's {listing(calls)} ran {how}")
        if self._statistics:
            names = listing(sorted(self._statistics))
            notes.append(f"not covered: pandas' rolling {names} ran; use samebits.rolling")
        if self._weighted:
            names = listing(sorted(self._weighted))
            notes.append(f"not covered: pandas' ewm {names} ran, which depends on where the data starts")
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
            "pandas.core.window.ewm": watch.weighted_windows,
        }
        for name in [name for name in actions if sys.modules.get(name)]:
            actions.pop(name)(sys.modules[name])
        finder = AfterImport(actions)
        sys.meta_path.insert(0, finder)
        try:
            yield watch
        finally:
            with suppress(ValueError):
                sys.meta_path.remove(finder)
