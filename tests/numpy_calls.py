"""Seeded calls of any NumPy or SciPy function, made from its signature."""

import inspect
from dataclasses import dataclass
from inspect import Parameter

import numpy as np

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefffdddFDD"]
SHAPES = [(), (), (1,), (3,), (3,), (4,), (0,), (2, 3), (3, 3), (3, 3), (1, 3), (3, 1), (0, 3)]
SHAPES += [(2, 3, 3), (2, 1, 4), (2, 0, 3)]


@dataclass(eq=False)
class Operand:
    """An argument of the jitted function. Everything else in a call is a constant."""

    value: object


class Draw:
    """The arguments of one call. They tend to fit its first array, so that NumPy takes most."""

    def __init__(self, random, has_edges):
        self.random = random
        self.has_edges = has_edges
        self.shape = self.pick(*SHAPES)
        self.dtype = self.pick(*DTYPES)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def elements(self, shape, dtype):
        if dtype.kind == "b":
            return np.array(self.random.random(shape) < 0.5)
        if dtype.kind == "c":  # Their hard values have tests of their own.
            parts = self.random.integers(-12, 25, (2, *shape)) / 8
            return np.array(parts[0] + 1j * parts[1], dtype)
        if dtype.kind == "f":
            limits = np.finfo(dtype)
            usual = self.random.integers(-12, 25, shape) / 8
            edges = [0.0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan, limits.max, limits.tiny]
        else:
            limits = np.iinfo(dtype)
            usual = self.random.integers(max(limits.min, -3), 7, shape)
            edges = [0, 1, limits.min, limits.max, limits.max // 2 + 1]
        chosen = np.array(edges, dtype)[self.random.integers(len(edges), size=shape)]
        is_edge = self.random.random(shape) < (0.4 if self.has_edges else 0)
        return np.where(is_edge, chosen, np.asarray(usual).astype(dtype))

    def first(self):
        array = self.elements(self.shape, self.dtype)
        if self.shape[-2:] == (3, 3) and not self.has_edges:  # It can be factorised.
            array = (array + array.mT + 40 * np.eye(3)).astype(self.dtype)
        return Operand(self.pick(array, array, array, np.array(array, order="F"), array[()]))

    def other(self):
        shape = self.pick(self.shape, self.shape, self.shape[-1:], (), self.pick(*SHAPES))
        array = self.elements(shape, self.pick(self.dtype, self.pick(*DTYPES)))
        plain = array.tolist() if array.size and array.dtype != np.uint64 else array
        return self.pick(Operand(array), Operand(array), Operand(plain), array, plain)

    def several(self):
        arrays = [self.first(), *(self.other() for _ in range(self.pick(0, 1, 1, 2)))]
        return self.pick(arrays, tuple(arrays), [self.first(), self.first()], self.first())

    def like(self, shape):
        return Operand(self.elements(shape, self.pick(self.dtype, self.pick(*DTYPES))))

    def array_of(self, *shapes):
        """A first array."""
        self.shape = self.pick(*shapes)
        return self.like(self.shape)

    def mask(self):
        return Operand(self.elements(self.pick(self.shape, self.shape[-1:]), np.dtype(bool)))

    def positions(self):
        shape = self.pick((), (2,), (0,), self.shape)
        array = self.random.integers(-1, 2, shape).astype(self.pick("i1", "i8"))
        return self.pick(Operand(array), array, array.tolist())

    def axis(self):
        rank = max(len(self.shape), 1)
        return int(self.random.integers(-rank, rank))

    def axes(self):
        some = tuple(self.random.permutation(len(self.shape)).tolist())
        return self.pick(self.axis(), self.axis(), None, some, some[:2], (), np.int64(self.axis()))

    def sizes(self):
        size = int(np.prod(self.shape))
        return self.pick(
            -1, (size,), (1, -1), self.shape[::-1], (2, *self.shape), np.array([size, 1])
        )

    def number(self):
        return self.pick(0, 1, 2, -1, 0.5, 2.5, np.float32(1.5), Operand(2), Operand(0.25))


def among(*choices):
    return lambda draw: draw.pick(*choices)


# What to pass for a parameter, by its name. Any other gets an array.
VALUES = {
    name: make
    for names, make in {
        "axis axes": Draw.axes,
        "axis1 axis2 source destination": Draw.axis,
        "shape newshape": Draw.sizes,
        "arrays tup condlist choicelist": Draw.several,
        "where condition": Draw.mask,
        "indices ind sorter": Draw.positions,
        "initial nan posinf neginf default rtol atol start stop step": Draw.number,
        "keepdims copy subok equal_nan stable returned endpoint retstep": among(True, False),
        "optimize upper wrap descending": among(True, False),
        "k offset decimals n ddof correction minlength num N M ndmin ndmax": among(0, 1, 2, -1, 3),
        "dtype": among(None, *DTYPES, float, int, "float32"),
        "order": among("C", "F", "K", "A"),
        "casting": among("no", "safe", "same_kind", "unsafe"),
        "kind": among(None, "stable", "quicksort"),
        "side": among("left", "right"),
        "mode": among(*"constant edge reflect symmetric wrap full same valid raise clip".split()),
        "ord": among(None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf, "fro"),
        "pad_width": among(1, (1, 2), ((0, 1),), [(1, 0), (2, 2)], np.array([2, 1]), 4),
        "reps repeats": among(0, 2, (2,), (1, 2), [1, 0, 2], np.array([2, 1, 1])),
        "shift": among(1, -2, (1, 2), 7, Operand(2)),
        "indices_or_sections": among(1, 3, [1], [1, 2], (2, 1), [-1, 9], np.array([1])),
        "device like": among(None),
        "out": lambda draw: None,  # A second pass tries this, once the result's type is known.
    }.items()
    for name in names.split()
}


def _pad(
    array,
    pad_width,
    mode="constant",
    *,
    constant_values=0,
    stat_length=0,
    end_values=0,
    reflect_type="",
): ...


# The parameters of functions whose signatures do not show them.
SIGNATURES = {
    np.einsum: lambda subscripts, a, b=None, /, *, out=None, optimize=False, dtype=None: None,
    np.arange: lambda start, stop=None, step=1, /, dtype=None: None,
    np.pad: _pad,
}
VALUES["subscripts"] = among(
    *"i i-> ij->ji ii ii->i ij->j ... i,i ij,jk ...i,...i->... i,j".split()
)
VALUES["constant_values"] = among(0, 1.5, (1, 2), -1)


def signature_of(function):
    if isinstance(function, np.ufunc):
        names = [Parameter(f"x{i}", Parameter.POSITIONAL_ONLY) for i in range(function.nin)]
        names.append(Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None))
        keywords = "dtype casting order" + (" axis" if function.signature else "")
        names += [Parameter(k, Parameter.KEYWORD_ONLY, default=None) for k in keywords.split()]
        return inspect.Signature(names)
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return inspect.signature(METHODS[function.__name__])
    return inspect.signature(SIGNATURES.get(function, function))


METHODS = {
    "reduce": lambda a, /, axis=0, dtype=None, out=None, keepdims=False, initial=0, where=True: (
        None
    ),
    "accumulate": lambda a, /, axis=0, dtype=None, out=None: None,
    "reduceat": lambda a, indices, /, axis=0, dtype=None, out=None: None,
    "outer": lambda a, b, /, *, dtype=None: None,
    "at": lambda a, indices, b, /: None,
}


def draw_call(function, random, tried, has_edges, own):
    """The arguments and keywords of a call that gives the optional parameter `tried`, if any.

    `own` adds to VALUES for this function.
    """
    values = VALUES | own
    draw, args, keywords = Draw(random, has_edges), [], {}
    by_position, skipped, is_first = random.random() < 0.5, [], True
    parameters = list(signature_of(function).parameters.values())
    for position, parameter in enumerate(parameters):
        name, kind = parameter.name, parameter.kind
        if kind is Parameter.VAR_POSITIONAL:
            args += (
                own[name](draw) if name in own else [draw.first(), draw.other()][: draw.pick(1, 2)]
            )
            continue
        if kind is Parameter.VAR_KEYWORD:
            continue
        is_required = parameter.default is Parameter.empty
        is_usual = name in ("axis", "x", "y", "b", "a_min", "a_max") and random.random() < 0.6
        if not (is_required or is_usual or name == tried):
            skipped.append(parameter)
            continue
        value = values.get(name, Draw.first if is_first else Draw.other)(draw)
        is_first &= name in values and values[name] is not Draw.several
        needs_position = any(
            p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters[position:]
        )
        by_position &= not any(type(p.default) is object for p in skipped)  # A copy is another.
        if kind is not Parameter.KEYWORD_ONLY and (needs_position or position == 0 or by_position):
            args += [*(p.default for p in skipped), value]
            skipped = []
        else:
            keywords[name] = value
    return args, keywords


def optional_parameters(function):
    parameters = signature_of(function).parameters.values()
    return [p.name for p in parameters if p.default is not Parameter.empty]
