"""How a gamma or a beta draw x moves with its concentration a, while its quantile stays: -(dF/da) / density.

That is the integral over one tail of (d log density / da) density, over the density at x. Series and
continued fractions for it need more terms as a grows. One Gauss-Legendre rule serves every a, if it is given
the tail that falls away from x, in log x or in log-odds, and as far as there is any mass. A tail that would
fall slowly is first made steeper, by the recurrence from a to a + 1. All steps are in float64.
"""

from samebits._ops import primitives
from samebits._ops.arrays import A, Array, DType, cast, dtype_of, spent
from samebits._ops.formula import Formula, Term, formula, where
from samebits._ops.random import scale_and_shift

# The rule of 24 points on [0, 1]: the nodes below 1/2, and their weights. The others mirror them.
_HALF_RULE: tuple[tuple[float, float], ...] = (
    (0.00240639000148932, 0.0061706148999936),
    (0.012635722014345251, 0.014265694314466832),
    (0.030862723998633622, 0.022138719408709904),
    (0.056792236497799485, 0.02964929245771839),
    (0.08999900701304854, 0.03667324070554015),
    (0.12993790421072282, 0.04309508076597664),
    (0.17595317403151223, 0.04880932605205694),
    (0.22728926430558022, 0.05372213505798282),
    (0.2831032461869774, 0.0577528340268628),
    (0.3424786601519183, 0.060835236463901696),
    (0.40444056626319186, 0.06291872817341415),
    (0.4679715535686972, 0.06396909767337608),
)
_DEPTH = 28.0  # the integral ends where the log of the density has fallen this far
_HUGE = 2.0**32  # from this concentration, the limit for large ones is closer than rounding lets the rule be


def _integral(integrand: Formula, *operands: A) -> A:
    """Over the integrand's last argument, from 0 to 1."""
    total = None
    for low, weight in _HALF_RULE:
        for node in (low, 1 - low):
            term = integrand(*operands, node)
            total = scale_and_shift(term, weight, 0.0 if total is None else total, out=spent(term))
    return total  # type: ignore[return-value]


def _first_reach(slope: Term, curvature: Term) -> Term:
    return _DEPTH / (slope.maximum(0) + (curvature * (_DEPTH / 2)).sqrt())


def _closer_reach(reach: Term, log_density: Term, slope: Term) -> Term:
    """Newton's step on logarithmic axes, where a straight tail and a normal one are both lines."""
    return reach * ((-_DEPTH / log_density).log() * log_density / (reach * slope)).exp()


def _log_over_gap(ratio: Term) -> Term:
    return where(ratio.equal(1), 1, ratio.log() / (ratio - 1))


# Gamma. The tail is x exp(r), for r from 0 to the reach.

_gamma_raised = formula(lambda x, a: a + (x <= a + 1))
_gamma_score = formula(lambda x, raised: x.log() - raised.digamma())


@formula
def _gamma_reach(x: Term, raised: Term) -> Term:
    reach = _first_reach((x - raised).abs(), x) * where(x <= raised, -1, 1)
    for _ in range(2):
        growth = x * reach.expm1()
        reach = _closer_reach(reach, raised * reach - growth, raised - x - growth)
    return reach


@formula
def _gamma_integrand(x: Term, raised: Term, score: Term, reach: Term, node: Term) -> Term:
    r = reach * node
    return (score + r) * (raised * r - x * r.expm1()).exp()


@formula
def _gamma_gradient(x: Term, a: Term, score: Term, reach: Term, integral: Term) -> Term:
    tail, ratio = x * reach * integral, x / a
    found = where(a > _HUGE, ratio * _log_over_gap(ratio), where(reach < 0, ratio * (tail - score), tail))
    return where((x <= 0) + (a <= 0), 0, found)


def gamma_gradient(concentration: A, draw: Array) -> A:
    """0 for a draw or a concentration of at most 0."""
    a, x = cast(concentration, DType.float64), cast(draw, DType.float64)
    raised = _gamma_raised(x, a)
    score, reach = _gamma_score(x, raised), _gamma_reach(x, raised)
    integral = _integral(_gamma_integrand, x, raised, score, reach)
    return cast(_gamma_gradient(x, a, score, reach, integral), dtype_of(concentration))


# Beta, with the concentrations a and b. Along the tail, r is added to the log-odds of the smaller of x and
# 1 - x, since only that one has all its digits.


def _is_lower(x: Term, a: Term, b: Term) -> Term:
    return x * (a + b + 2) <= a + 1


def _is_slow(x: Term, a: Term, b: Term) -> Term:
    """An upper tail that falls too slowly. It is taken by parts, which leaves one that falls as for b + 1."""
    return (1 - _is_lower(x, a, b)) * (b < 2)


def _smaller_side(x: Term, a: Term, b: Term) -> tuple[Term, Term]:
    return x.minimum(1 - x), where(x > 0.5, b, a)


_beta_raised = formula(lambda x, a, b: a + _is_lower(x, a, b))


@formula
def _digamma_slope(a: Term, b: Term) -> Term:
    """(digamma(a + b) - digamma(a)) / b, with all its digits however small b is."""
    near = a + 8
    far = near + b
    p, q = (near * near).reciprocal(), (far * far).reciprocal()
    # Horner's rule for the asymptotic series at p, and for its divided difference between p and q.
    value: Term | float = 1 / 132
    difference: Term | float = 0
    for coefficient in (-1 / 240, 1 / 252, -1 / 120, 1 / 12, 0):
        difference, value = q * difference + value, p * value + coefficient
    total = _log_over_gap(far / near) / near + 0.5 / (near * far) + (near + far) * p * q * difference
    for step in reversed(range(8)):
        total = total + ((a + step) * (a + step + b)).reciprocal()
    return total


@formula
def _beta_reach(x: Term, a: Term, b: Term) -> Term:
    is_lower = _is_lower(x, a, b)
    a, b = a + is_lower, b + _is_slow(x, a, b)
    (w, own), total = _smaller_side(x, a, b), a + b
    sign = where(is_lower.equal(x > 0.5), 1, -1)
    reach = _first_reach((total * w - own) * sign, total * w * (1 - w)) * sign
    for _ in range(2):
        growth = w * reach.expm1()
        slope = own - total * (w + growth) / (1 + growth)
        reach = _closer_reach(reach, own * reach - total * growth.log1p(), slope)
    return reach


_beta_score = formula(lambda x, a, b, slope: x.log() + where(_is_slow(x, a, b), 0, slope * b))
_beta_by_parts = formula(lambda x, a, b, slope: where(_is_slow(x, a, b), slope * (a + b) * (1 - x), 0))


@formula
def _beta_integrand(
    x: Term, raised: Term, b: Term, score: Term, by_parts: Term, reach: Term, node: Term
) -> Term:
    (w, own), r = _smaller_side(x, raised, b), reach * node
    change = r.expm1()
    growth, is_mirrored = w * change, x > 0.5
    log_growth = growth.log1p()
    factor = score + (where(is_mirrored, 0, r) - log_growth)
    factor = factor + by_parts * where(is_mirrored, change + 1, 1) / (growth + 1)
    return factor * (own * r - (raised + b) * log_growth).exp()


@formula
def _beta_gradient(x: Term, a: Term, b: Term, slope: Term, score: Term, reach: Term, integral: Term) -> Term:
    total, tail = a + b, reach.abs() * integral
    lower = (total.reciprocal() - score - total * x * tail) / a
    found = where(_is_lower(x, a, b), lower, tail + where(_is_slow(x, a, b), slope, 0))
    found = where(a.minimum(b) > _HUGE, _log_over_gap(x * total / a) / a, found)
    return where((x <= 0) + (x >= 1) + (a <= 0), 0, x * found)


def dirichlet_gradient(draw: A, concentration: Array, total: Array) -> A:
    """That of a beta draw x, over 1 - x, as torch defines it. 0 for an x of 0 or 1."""
    x, a = cast(draw, DType.float64), cast(concentration, DType.float64)
    b = primitives.subtract(total, a, dtype=DType.float64)
    raised, reach = _beta_raised(x, a, b), _beta_reach(x, a, b)
    slope = _digamma_slope(raised, b)
    score = _beta_score(x, a, b, slope)
    integral = _integral(_beta_integrand, x, raised, b, score, _beta_by_parts(x, a, b, slope), reach)
    return cast(_beta_gradient(x, a, b, slope, score, reach, integral), dtype_of(draw))
