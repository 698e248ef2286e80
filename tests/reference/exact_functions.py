"""The pointwise functions in mpmath, exact at whatever precision is in force."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special


def inverse_erfc(q):
    y = mp.mpf(scipy.special.erfcinv(max(float(q), 1e-320)))
    for _ in range(
        (mp.mp.prec // 4).bit_length()
    ):  # Newton's steps, each of which doubles the digits.
        y += mp.log(mp.erfc(y) / q) * mp.erfc(y) * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e10 else (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))


def log_ndtr(x):
    if x < 0:
        return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-mp.ncdf(-min(x, 50)))


def trigamma(x):
    return mp.psi(1, x) if x > 0 else (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x)


def scaled_bessel(order, x):
    if abs(x) > 1e20:
        return mp.sign(x) ** order / mp.sqrt(2 * mp.pi * abs(x))
    return mp.besseli(order, x) * mp.exp(-abs(x))


# The exact function, the range where it is neither zero nor infinite by rounding, and the points
# that need a closer look.
REAL = (-np.inf, np.inf)
POSITIVE = (0, np.inf)
FUNCTIONS = {
    **{name: (getattr(mp, name), REAL, [np.pi]) for name in ("sin", "cos", "tan", "tanh")},
    **{name: (getattr(mp, name), (-750, 750), []) for name in ("exp", "expm1", "sinh", "cosh")},
    "exp2": (lambda x: 2**x, (-1100, 1100), []),
    "log": (mp.log, POSITIVE, [1]),
    "log2": (lambda x: mp.log(x, 2), POSITIVE, [1]),
    "log10": (mp.log10, POSITIVE, [1]),
    "log1p": (mp.log1p, (-1, np.inf), [-1]),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), REAL, []),
    "arcsin": (mp.asin, (-1, 1), [1]),
    "arccos": (mp.acos, (-1, 1), [-1, 1]),
    "arctan": (mp.atan, REAL, []),
    "arcsinh": (mp.asinh, REAL, []),
    "arccosh": (mp.acosh, (1, np.inf), [1]),
    "arctanh": (mp.atanh, (-1, 1), [1]),
    "erf": (mp.erf, (-7, 7), []),
    "erfc": (mp.erfc, (-7, 28), []),
    "erfcx": (erfcx, (-27, np.inf), []),
    "erfinv": (mp.erfinv, (-1, 1), [-1, 1]),
    "ndtr": (mp.ncdf, (-39, 9), []),
    "ndtri": (
        lambda p: (
            -mp.sqrt(2) * inverse_erfc(2 * p) if p < 0.5 else mp.sqrt(2) * mp.erfinv(2 * p - 1)
        ),
        (0, 1),
        [0.5, 1],
    ),
    "log_ndtr": (log_ndtr, (-np.inf, 39), []),
    "gammaln": (lambda x: mp.loggamma(x).real, (-1e6, np.inf), [1, 2, 8, -1, -20]),
    "digamma": (mp.digamma, (-1e6, np.inf), [1, 1.4616321449683623, 8, -1, -20]),
    "trigamma": (trigamma, (-1e6, np.inf), [1, 8, -1, -20]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), (-750, 750), []),
    "logit": (lambda p: mp.log(p / (1 - p)), (0, 1), [0.25, 0.5, 1]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), (-750, 750), []),
    "log1mexp": (
        lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x)),
        (-750, 0),
        [-0.693],
    ),
    "i0": (lambda x: mp.besseli(0, x), (-720, 720), [8]),
    "i1": (lambda x: mp.besseli(1, x), (-720, 720), [8]),
    "i0e": (lambda x: scaled_bessel(0, x), REAL, [8]),
    "i1e": (lambda x: scaled_bessel(1, x), REAL, [8]),
}


class Operand(NamedTuple):
    """Its open range, and the points in it that need a closer look."""

    low: float = -np.inf
    high: float = np.inf
    landmarks: tuple[float, ...] = ()
    smallest: float = 0  # In size, other than zero.


class Oracle(NamedTuple):
    function: Callable
    operands: tuple[Operand, ...]
    # The operands in which Kiln refuses a derivative from some order on, and that order.
    refused: tuple[int, ...] = ()
    refused_order: int = 2


def truncate(x):
    return mp.sign(x) * mp.floor(abs(x))


def log_add_exp(x, y):
    return max(x, y) + mp.log1p(mp.exp(-abs(x - y)))


def betaln(a, b):
    with mp.extraprec(256):  # The terms cancel.
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def gammainc(a, x):
    return x**a * mp.exp(-x) / mp.gamma(a + 1) * mp.hyp1f1(1, a + 1, x)


def betainc(a, b, x):
    if x > 0.5:
        return 1 - betainc(b, a, 1 - x)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x)


def each(names, function, *operands):
    return dict.fromkeys(names.split(), Oracle(function, operands))


ANY = Operand()
# Steps must be far apart beside the spacing of floats.
MODERATE = Operand(-1e3, 1e3, smallest=1e-2)
SHAPE = Operand(0.01, 200, (1, 2))
RATE = Operand(0, 600, (1,), smallest=1e-30)
PROBABILITY = Operand(0, 1, (1,), smallest=1e-30)
BETA_SHAPE = Operand(0, 1e30, (8,), smallest=1e-30)

ORACLES = {
    **{
        name: Oracle(function, (Operand(*limits, tuple(landmarks)),))
        for name, (function, limits, landmarks) in FUNCTIONS.items()
    },
    **each("add", operator.add, ANY, ANY),
    **each("subtract", operator.sub, ANY, ANY),
    **each("multiply", operator.mul, ANY, ANY),
    **each("divide", operator.truediv, ANY, ANY),
    **each("negative", operator.neg, ANY),
    **each("positive", operator.pos, ANY),
    **each("multiply_add", lambda x, y, z: x * y + z, ANY, ANY, ANY),
    **each("minimum fmin", min, ANY, ANY),
    **each("maximum fmax", max, ANY, ANY),
    **each("where", lambda c, x, y: x if c else y, MODERATE, ANY, ANY),
    **each("abs fabs", abs, ANY),
    **each("sqrt", mp.sqrt, Operand(0)),
    **each("square", lambda x: x * x, ANY),
    **each("reciprocal", lambda x: 1 / x, ANY),
    **each("floor", mp.floor, MODERATE),
    **each("ceil", mp.ceil, MODERATE),
    **each("trunc", truncate, MODERATE),
    **each("rint", mp.nint, MODERATE),
    **each("sign", mp.sign, ANY),
    **each("stop_gradient", lambda x: mp.mpf(0), MODERATE),
    **each("heaviside", lambda x, y: y if x == 0 else mp.mpf(x > 0), MODERATE, ANY),
    **each("copysign", lambda x, y: -abs(x) if y < 0 else abs(x), ANY, ANY),
    **each("nextafter", lambda x, y: x, ANY, ANY),
    **each("floor_divide", lambda x, y: mp.floor(x / y), MODERATE, MODERATE),
    **each("remainder", lambda x, y: x - mp.floor(x / y) * y, MODERATE, MODERATE),
    **each("fmod real_fmod", lambda x, y: x - truncate(x / y) * y, MODERATE, MODERATE),
    **each("power real_power", mp.power, Operand(landmarks=(1,)), Operand(-40, 40, (1,), 1e-3)),
    **each("hypot", mp.hypot, ANY, ANY),
    **each("arctan2", mp.atan2, ANY, ANY),
    **each("deg2rad", mp.radians, ANY),
    **each("rad2deg", mp.degrees, ANY),
    **each("logaddexp", log_add_exp, ANY, ANY),
    **each("logaddexp2", lambda x, y: log_add_exp(x * mp.ln2, y * mp.ln2) / mp.ln2, ANY, ANY),
    **each("xlogy", lambda x, y: x * mp.log(y), ANY, Operand(0, landmarks=(1,))),
    **each("xlog1py", lambda x, y: x * mp.log1p(y), ANY, Operand(-1, landmarks=(-1,))),
    **each("betaln", betaln, BETA_SHAPE, BETA_SHAPE),
    "gammainc": Oracle(gammainc, (SHAPE, RATE), (0,)),
    "gammaincc": Oracle(lambda a, x: 1 - gammainc(a, x), (SHAPE, RATE), (0,)),
    "betainc": Oracle(betainc, (SHAPE, SHAPE, PROBABILITY), (0, 1)),
    "gammainc_da": Oracle(
        lambda a, x: mp.diff(lambda t: gammainc(t, x), a), (SHAPE, RATE), (0,), 1
    ),
    "betainc_da": Oracle(
        lambda a, b, x: mp.diff(lambda t: betainc(t, b, x), a),
        (SHAPE, SHAPE, PROBABILITY),
        (0, 1),
        1,
    ),
    "betainc_db": Oracle(
        lambda a, b, x: mp.diff(lambda t: betainc(a, t, x), b),
        (SHAPE, SHAPE, PROBABILITY),
        (0, 1),
        1,
    ),
}
