"""The link functions of scikit-learn's losses, from raw scores to means or probabilities."""

from collections.abc import Callable
from typing import Any

from sklearn._loss import link

from samebits._ops import estimators, primitives
from samebits._ops.estimators import Floats
from samebits.sklearn._rule import refuse

_INVERSES: dict[type, Callable[[Floats], Floats]] = {
    link.IdentityLink: lambda raw: raw,
    link.LogLink: lambda raw: primitives.exp(raw),
    link.LogitLink: lambda raw: primitives.sigmoid(raw),
    link.HalfLogitLink: lambda raw: primitives.sigmoid(2 * raw),
    link.MultinomialLogit: lambda raw: primitives.softmax(raw, 1),
}


def means(estimator: Any, loss: Any, raw: Floats) -> Floats:
    if type(loss.link) not in _INVERSES:
        refuse(estimator, f"the link function {type(loss.link).__name__}", "name one of its own losses")
    return _INVERSES[type(loss.link)](raw)


def probabilities(estimator: Any, loss: Any, raw: Floats) -> Floats:
    """`raw` has one column for two classes."""
    found = means(estimator, loss, raw)
    return estimators.both_classes(found[:, 0]) if raw.shape[1] == 1 else found
