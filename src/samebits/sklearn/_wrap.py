"""`wrap`, and the subclass that it makes of each covered class.

The subclass has the stock name, parameters and attributes, so scikit-learn's own tools take it as they are.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from sklearn.utils._set_output import _SetOutputMixin, _wrap_method_output
from sklearn.utils.metaestimators import available_if

from samebits._ops.runtime import FloatEnvironment
from samebits._support.errors import UnsupportedError
from samebits.sklearn._rule import Rule, as_stock, refuse, stock_class
from samebits.sklearn._table import rule_for, why_not_covered

Estimator = TypeVar("Estimator")
Method = Callable[..., Any]

# These compute nothing, and neither do those that start with set_.
_BOOKKEEPING = {
    "densify",
    "get_depth",
    "get_feature_names_out",
    "get_metadata_routing",
    "get_n_leaves",
    "get_params",
    "get_support",
    "sparsify",
}
# Training, which has stock bits where a rule has none of its own. docs/sklearn.md says so.
_TRAINING = {"cost_complexity_pruning_path", "fit", "log_marginal_likelihood", "partial_fit"}


class Wrapped(Rule):
    """What every wrapped estimator has."""

    _allowed: tuple[str, ...] = ()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A pickle is kept for ever, so `wrap` is our only name in it.

        The blank stock estimator brings scikit-learn's own warning about a pickle from another release.
        """
        state = dict(vars(self))
        return wrap, (object.__new__(stock_class(self)), list(state.pop("_allowed", ()))), state

    def __sklearn_clone__(self) -> Any:
        return _allowing(stock_class(self).__sklearn_clone__(self), self._allowed)

    def __sklearn_tags__(self) -> Any:
        tags = stock_class(self).__sklearn_tags__(self)
        tags.array_api_support = False
        return tags

    def _adopt(self) -> None:
        """A step may have been added since `wrap`, and must not run on stock."""
        self._replace_parts(lambda part: _converted(part, self._allowed, is_copy=False))


def _allowing(estimator: Any, names: Iterable[str]) -> Any:
    if names:
        estimator._allowed = tuple(sorted({*estimator._allowed, *names}))
    return estimator


def _guarded(name: str, method: Method) -> Method:
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._adopt()
        try:
            with FloatEnvironment():
                self._check_covered()
                result = method(self, *args, **kwargs)
        except UnsupportedError:
            if type(self).__name__ not in self._allowed:
                raise
            return _on_stock(name)(self, *args, **kwargs)
        if name.startswith("fit"):
            self._adopt()
        return _stages(result) if inspect.isgenerator(result) else result

    return guarded


def _stages(results: Iterator[Any]) -> Iterator[Any]:
    while True:
        with FloatEnvironment():
            result = next(results, None)
        if result is None:
            return
        yield result


def _on_stock(name: str) -> Method:
    def on_stock(self: Any, *args: Any, **kwargs: Any) -> Any:
        twin = as_stock(self)
        result = getattr(twin, name)(*args, **kwargs)
        return self if result is twin else result

    return on_stock


def _refusing(name: str) -> Method:
    return lambda self, *args, **kwargs: refuse(self, f"the method {name}")


def _covering(name: str, stock: type, rule: type[Rule]) -> Any:
    """The method of that name, with stock's signature, and available where stock's is."""
    found: Any = inspect.getattr_static(stock, name)
    condition, original = getattr(found, "check", None), getattr(found, "fn", found)
    if hasattr(rule, name):
        method = getattr(rule, name)
        method = _wrap_method_output(method, name) if name == "transform" else method
    elif name in rule._inherited or (name == "score" and hasattr(stock, "predict")):
        method = original
    else:
        method = _on_stock(name) if name in _TRAINING else _refusing(name)
    method = functools.wraps(original)(_guarded(name, method))
    return available_if(condition)(method) if condition else method


def _computing_methods(stock: type) -> list[str]:
    names = (name for name in dir(stock) if not name.startswith(("_", "set_")) and name not in _BOOKKEEPING)
    members = {name: inspect.getattr_static(stock, name) for name in names}
    return [name for name, member in members.items() if inspect.isfunction(getattr(member, "fn", member))]


@functools.cache
def _subclass(stock: type, rule: type[Rule]) -> type:
    # If a release drops a private method, its arithmetic has moved to where the rule does not reach.
    if gone := set(dir(rule)) - set(dir(Wrapped)) - set(dir(stock)):
        raise UnsupportedError(f"this release's {stock.__name__} has no {min(gone)}; upgrade samebits")
    methods = {name: _covering(name, stock, rule) for name in _computing_methods(stock)}
    members = {**methods, "__module__": "samebits.sklearn", "__doc__": stock.__doc__}
    bases = (Wrapped, rule, stock)
    if not issubclass(stock, _SetOutputMixin):
        return type(stock.__name__, bases, members)
    # Each method already makes its own data frame, which the mixin would then make again.
    made: Any = type(stock.__name__, bases, members, auto_wrap_output_keys=None)
    del made._sklearn_auto_wrap_output_keys
    return made


def _converted(estimator: Any, allowed: tuple[str, ...], is_copy: bool) -> Any:
    """Only our own copy changes in place. What is no estimator, such as "drop", is left to scikit-learn."""
    if isinstance(estimator, Wrapped):
        if not is_copy:
            return estimator
    elif isinstance(estimator, type) or not any(
        hasattr(estimator, m) for m in ("fit", "transform", "predict")
    ):
        return estimator
    elif (rule := rule_for(type(estimator))) is not None:
        estimator = estimator if is_copy else copy.deepcopy(estimator)
        estimator.__class__ = _subclass(type(estimator), rule)  # type: ignore[arg-type]
    elif type(estimator).__name__ in allowed:
        return estimator
    else:
        raise UnsupportedError(why_not_covered(type(estimator)))
    _allowing(estimator, allowed)
    if vars(estimator).keys() - {"_allowed"}:  # a pickle's blank gets its attributes afterwards
        estimator._replace_parts(lambda part: _converted(part, estimator._allowed, is_copy=True))
        if type(estimator).__name__ not in estimator._allowed:
            estimator._check_covered()
    return estimator


def _names(allow: Any) -> tuple[str, ...]:
    listed = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else None
    if listed is None or not all(isinstance(each, str | type) for each in listed):
        raise TypeError(f"allow must be a list of estimator classes or their names, not {allow!r}")
    return tuple(each if isinstance(each, str) else each.__name__ for each in listed)


def wrap(estimator: Estimator, allow: Iterable[str | type] = ()) -> Estimator:
    """A copy of a fitted or unfitted estimator, whose results for a row depend on that row alone.

    An estimator, parameter or method that samebits does not cover raises UnsupportedError. The estimators
    that `allow` names run on stock instead. docs/sklearn.md lists the covered ones, and whose `fit` is.
    """
    if isinstance(estimator, type):
        raise TypeError(f"wrap takes an estimator, not its class; pass {estimator.__name__}()")
    if not hasattr(estimator, "fit"):
        raise TypeError(f"wrap takes a scikit-learn estimator, not {type(estimator).__name__}")
    return _converted(copy.deepcopy(estimator), _names(allow), is_copy=True)
