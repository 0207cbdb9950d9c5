"""How an estimator is covered: by a class that goes in front of scikit-learn's own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from sklearn.base import TransformerMixin

from samebits._ops import primitives
from samebits._support.errors import UnsupportedError


class Rule:
    """Its methods replace those of the stock class, and each must exist there.

    A public method that a rule neither defines nor inherits is refused, unless `_wrap` lists it as stock.
    """

    # Stock methods that are exact, or that compute only through methods that the rule replaces.
    _inherited: ClassVar[tuple[str, ...]] = ()

    def _check_covered(self) -> None:
        """Refuses the parameters that have no invariant definition."""

    def _replace_parts(self, replacement: Callable[[Any], Any]) -> None:
        """Passes each estimator inside this one through `replacement`."""

    if TYPE_CHECKING:  # the stock class brings the parameters and the fitted attributes

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class Transformer(Rule):
    def fit_transform(self, X: Any, y: Any = None, *weights: Any, **options: Any) -> Any:
        """Stock's shortcuts have other bits than `transform`."""
        if weights:
            return self.fit(X, y, *weights, **options).transform(X)
        return TransformerMixin.fit_transform(self, X, y, **options)


class LogProbabilities(Rule):
    def predict_log_proba(self, X: Any) -> Any:
        found = self.predict_proba(X)
        return [primitives.log(each) for each in found] if isinstance(found, list) else primitives.log(found)


def refuse(estimator: Any, what: str, way_out: str = "") -> NoReturn:
    name = type(estimator).__name__
    raise UnsupportedError(
        f"{name}: {what} is not invariant; {way_out}{', or ' * bool(way_out)}"
        f"pass allow=[{name!r}] to wrap to accept stock bits"
    )


def stock_class(estimator: Any) -> Any:
    return type(estimator).__bases__[-1]


def as_stock(estimator: Any) -> Any:
    """A stock estimator that shares every attribute with this wrapped one, also those that it sets."""
    twin = object.__new__(stock_class(estimator))
    twin.__dict__ = estimator.__dict__
    return twin
