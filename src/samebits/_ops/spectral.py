"""QR, the symmetric eigendecomposition and the SVD, with least squares and the pseudo-inverse on top.

Each function takes a stack of matrices, [..., m, n], of any real dtype, and gives float64; a front end rounds
once at the end. Below, k = min(m, n). No value in a matrix raises: if an entry that is read is not finite,
all results of `eigh` and `svd` for that matrix are NaN, and `qr` spreads NaN as its arithmetic does.
"""

from typing import Any

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, Operand, cast, larger
from samebits._ops.formula import formula, where
from samebits._ops.graph import Extent, require
from samebits._ops.movement import with_axis

_SHORT_BLOCK = 128  # terms, as in the kernels' reflections

_cutoff = formula(lambda largest, rtol, atol: (largest * rtol).maximum(atol))
_is_kept = formula(lambda value, cutoff: value.abs() > cutoff)
_over_kept = formula(lambda x, value, cutoff: where(value.abs() <= cutoff, 0, x / value))


def _wide(x: A) -> A:
    return cast(x, DType.float64)


def householder(a: A) -> tuple[A, A]:
    """As LAPACK's geqrf: R, with the reflections' directions below its diagonal, and their k weights."""
    return primitives.householder(_wide(a))


def householder_product(packed: A, tau: Array, columns: Extent | None = None) -> A:
    """As LAPACK's orgqr: the first `columns` columns of Q. That is at most m, and by default n."""
    if columns is None:
        columns = packed.shape[-1] if packed.ndim else 0
    return primitives.householder_product(_wide(packed), _wide(tau), columns)


def qr(a: A, *, complete: bool = False, vectors: bool = True, long_chains: bool = False) -> tuple[Any, A]:
    """Q and R, with LAPACK's signs. Q has k columns, or m if `complete`, and is None without `vectors`.

    `long_chains` gives the twin with the frozen bits of torch's `linalg.qr`. It takes the contract's usual
    products and sums, so it differs past 128 rows, and is less accurate on very tall matrices.
    """
    return primitives.qr(_wide(a), complete, vectors, long_chains)


def eigh(a: A, *, vectors: bool = True) -> tuple[A, Any]:
    """From the lower triangle: the values, ascending, and the vectors as columns, or None.

    In each vector, the first entry of the largest magnitude is positive.
    """
    return primitives.eigh(_wide(a), vectors)


def svd(a: A, *, full: bool = False, vectors: bool = True) -> tuple[Any, A, Any]:
    """U, the k values, descending, and Vh. U and Vh are square if `full`, and None without `vectors`.

    The rows of Vh, and the columns of U past the k-th, have their signs as in `eigh`.
    """
    return primitives.svd(_wide(a), full, vectors)


def _cutoff_of(values: A, rtol: Operand, atol: Operand) -> A:
    """[..., 1]. The values have been worked out in float64, and so is this."""
    largest = primitives.maximum(
        primitives.amax(values, [-1]), primitives.multiply(primitives.amin(values, [-1]), -1)
    )
    return with_axis(_cutoff(largest, rtol, atol, dtype=DType.float64), -1)


def rank(values: A, rtol: Operand, atol: Operand = 0.0) -> A:
    """How many singular values or eigenvalues are larger in size than both atol and rtol times the largest.

    As int64. Here and below, a tolerance is a number, or an array that broadcasts with the stack's shape.
    """
    kept = _is_kept(values, _cutoff_of(values, rtol, atol))
    return cast(primitives.sum(kept, [-1]), DType.int64)


def pinv(a: A, rtol: Operand, atol: Operand = 0.0, *, hermitian: bool = False) -> A:
    """(V / s) Uh, without the values that `rank` leaves out. If `hermitian`, it comes from `eigh`."""
    if hermitian:
        values, u = eigh(a)
        v = u
    else:
        u, values, vh = svd(a)
        v = vh.swapaxes(-1, -2)
    scaled: A = _over_kept(v, with_axis(values, -2), with_axis(_cutoff_of(values, rtol, atol), -1))
    return primitives.matmul(scaled, u.swapaxes(-1, -2))


def column_products(a: A, b: Array) -> A:
    """a^T b for float64, as the sum of products over short blocks of rows.

    One product's chains would be thousands of terms long, and err twenty times as much as LAPACK's. A block
    is no shorter than a is wide, so that the blocks' products take no more memory than b.
    """
    rows, size = a.shape[-2], larger(a.shape[-1], _SHORT_BLOCK)
    count = rows // size
    if isinstance(count, int) and count == 0:  # the same bits, sooner
        return primitives.matmul(a.swapaxes(-1, -2), b)

    def parts(x: Array) -> tuple[Any, Any]:
        whole = primitives.slice_axis(x, -2, 0, count * size, 1)
        rest = primitives.slice_axis(x, -2, count * size, rows, 1)
        return whole.reshape(*x.shape[:-2], count, size, x.shape[-1]), rest

    blocks, rest = (primitives.matmul(x.swapaxes(-1, -2), y) for x, y in zip(parts(a), parts(b), strict=True))
    total: A = primitives.add(primitives.sum(blocks, [-3]), rest)
    return total


def lstsq(a: A, b: Array, rtol: Operand, atol: Operand = 0.0) -> tuple[A, A, A]:
    """The shortest x that minimises |a x - b|, and a's rank and singular values. b is [..., m, columns].

    x is V ((Uh b) / s), without the values that `rank` leaves out. The stacks of a and b broadcast.
    """
    if min(a.ndim, b.ndim) < 2:
        raise ValueError(f"least squares needs matrices, not arrays of {a.ndim} and {b.ndim} dimensions")
    require(
        a.shape[-2] == b.shape[-2],
        lambda rows, others: f"the matrix has {rows} rows, but the right-hand side has {others}",
        a.shape[-2],
        b.shape[-2],
    )
    u, values, vh = svd(a)
    along = column_products(u, _wide(b))
    scaled = _over_kept(along, with_axis(values, -1), with_axis(_cutoff_of(values, rtol, atol), -1))
    return primitives.matmul(vh.swapaxes(-1, -2), scaled), rank(values, rtol, atol), values


def residuals(a: A, b: Array, x: Array) -> A:
    """The sum of squares of each column of b - a x."""
    gaps = primitives.subtract(_wide(b), primitives.matmul(_wide(a), x))
    return primitives.sum(gaps, [-2], centre=0.0)
