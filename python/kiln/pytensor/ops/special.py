"""The special functions that Kiln's library composes, and PyMC's splines."""

from typing import Any

import numpy as np
import pytensor.scalar.math as special

from kiln._library.common import as_array, check, where
from kiln._library.special import complex_plane
from kiln.pytensor.builder import RULES, Builder, Node, Rule, Term, always, is_complex, translates
from kiln.pytensor.guest import traced
from kiln.pytensor.ops.elementwise import function_rule

_FUNCTIONS = (
    "Gamma:gamma Erfcinv:erfcinv PolyGamma:polygamma Owens_t:owens_t NdtriExp:ndtri_exp "
    "GammaIncInv:gammaincinv GammaIncCInv:gammainccinv BetaIncInv:betaincinv J0:j0 J1:j1 Jv:jv "
    "Ive:ive Kve:kve Hyp2F1:hyp2f1 Erf:erf Psi:psi"
)
_OF_THE_BUILDER = {"erf": "erf", "psi": "digamma"}  # For real numbers.


def _rule(name: str) -> Rule:
    def translate(b: Builder, node: Node, *terms: Term) -> Term:
        if is_complex(*node.inputs):
            if name not in complex_plane.FUNCTIONS or is_complex(*node.inputs[:-1]):
                raise TypeError(f"{name} does not take these complex numbers")
            reals = [b.value(term, "float64") for term in terms[:-1]]
            return traced(
                b, complex_plane.FUNCTIONS[name], *reals, b.value(terms[-1], "complex128")
            )
        if name in _OF_THE_BUILDER:
            return function_rule(_OF_THE_BUILDER[name])(b, node, *terms)
        return traced(b, f"scipy.special.{name}", *terms, dtype="float64")

    return Rule(translate, declines=always)


for _op, _name in (row.split(":") for row in _FUNCTIONS.split()):
    RULES[getattr(special, _op)] = _rule(_name)


def _spline_at(x: Any, spline: Any) -> Any:
    """Beyond its ends, `ext` has it go on (0), be zero (1), raise (2) or stay level (3)."""
    from scipy.interpolate import PPoly

    knots, _, degree = spline._eval_args
    inner = slice(degree, len(knots) - degree - 1)
    pieces, ends = PPoly.from_spline(spline._eval_args), knots[[inner.start, inner.stop]]
    starts, is_outside = as_array(pieces.x[inner]), (x < ends[0]) | (x > ends[1])
    if spline.ext == 2:
        x = check(x, ~is_outside, "x is outside the spline's knots")
    x = np.clip(x, *ends) if spline.ext == 3 else x
    piece = np.maximum(np.searchsorted(starts, x, side="right") - 1, 0)
    value, offset = 0.0, x - starts[piece]
    for power, coefficients in enumerate(pieces.c[:, inner]):
        value = as_array(coefficients)[piece] + (value * offset if power else 0)
    return where(is_outside & (spline.ext == 1), 0, value)


@translates(
    "pymc.distributions.dist_math.SplineWrapper",
    accepts=lambda op: hasattr(op.spline, "_eval_args"),
)
def _spline(b: Builder, node: Node, x: Term) -> Term:
    return traced(b, _spline_at, x, dtype="float64", spline=node.op.spline)
