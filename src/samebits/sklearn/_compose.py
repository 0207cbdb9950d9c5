"""Estimators of estimators. They only pass data on, so they are invariant if their parts are."""

from collections.abc import Callable
from typing import Any, ClassVar

from samebits.sklearn._rule import Rule, stock_class


def _replace_in(estimator: Any, attribute: str, replacement: Callable[[Any], Any]) -> None:
    """The attribute lists (name, estimator, ...). If it is malformed, stock's `fit` will say so."""
    entries = vars(estimator).get(attribute)
    if not isinstance(entries, list | tuple):
        return
    replaced = {}
    for i, entry in enumerate(entries):
        if (
            isinstance(entry, list | tuple)
            and len(entry) > 1
            and (part := replacement(entry[1])) is not entry[1]
        ):
            replaced[i] = (entry[0], part, *entry[2:])
    if replaced:  # in a new list, since the old one may be the caller's
        setattr(estimator, attribute, [replaced.get(i, entry) for i, entry in enumerate(entries)])


class Composite(Rule):
    _inherited: ClassVar[tuple[str, ...]] = ("fit", "fit_transform", "transform")

    def set_params(self, **params: Any) -> Any:
        """A search may put in stock estimators."""
        stock_class(self).set_params(self, **params)
        self._adopt()
        return self


class Pipeline(Composite):
    _inherited = (
        *Composite._inherited,
        "decision_function",
        "fit_predict",
        "inverse_transform",
        "predict",
        "predict_log_proba",
        "predict_proba",
        "score",
        "score_samples",
    )

    def _replace_parts(self, replacement: Callable[[Any], Any]) -> None:
        _replace_in(self, "steps", replacement)

    def __getitem__(self, index: Any) -> Any:
        self._adopt()
        part = stock_class(self).__getitem__(self, index)
        if isinstance(index, slice) and self._allowed:
            part._allowed = self._allowed
        return part


class FeatureUnion(Composite):
    def _replace_parts(self, replacement: Callable[[Any], Any]) -> None:
        _replace_in(self, "transformer_list", replacement)


class ColumnTransformer(Composite):
    def _replace_parts(self, replacement: Callable[[Any], Any]) -> None:
        _replace_in(self, "transformers", replacement)
        _replace_in(self, "transformers_", replacement)
        vars(self)["remainder"] = replacement(self.remainder)
