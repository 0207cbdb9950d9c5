"""Products with a term added, as in BLAS. Each step rounds, as its unfused spelling does."""

from samebits._ops import primitives
from samebits._ops.arithmetic import add_scaled
from samebits._ops.arrays import A, Array, spent
from samebits._ops.formula import formula, where
from samebits._ops.graph import Size

_zero_for_nan_without_terms = formula(lambda x, terms: where(x.equal(x) + (terms > 0), x, 0))


def add_product(x: Array, a: A, b: Array, beta: float = 1, alpha: float = 1) -> A:
    """beta x + alpha (a b). A factor of 0 drops its term, even a NaN; so does a product of no terms."""
    result = primitives.matmul(a, b)
    if alpha != 1:
        result = primitives.multiply(result, alpha, out=spent(result))
        terms = a.shape[-1] if alpha else 0
        if isinstance(terms, Size) or terms == 0:
            result = _zero_for_nan_without_terms(result, terms, out=spent(result))
    if beta == 0:
        return result
    if beta == 1:
        return primitives.add(result, x, out=spent(result))
    return add_scaled(result, x, beta, out=spent(result))
