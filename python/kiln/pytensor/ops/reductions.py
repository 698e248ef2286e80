"""Reductions, running totals and sorting."""

from typing import Any

import numpy as np
import pytensor.scalar.basic as scalar
from pytensor.tensor import math
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.extra_ops import CumOp, Unique
from pytensor.tensor.sort import ArgSortOp, SortOp

from kiln.pytensor.builder import Builder, Node, Term, translates
from kiln.pytensor.guest import traced
from kiln.pytensor.ops.shapes import product

_NUMERIC = {scalar.Add: "sum", scalar.Mul: "prod", scalar.Maximum: "max", scalar.Minimum: "min"}
_BITWISE = {scalar.AND: "all", scalar.OR: "any", scalar.XOR: "parity"}


def _axes(node: Node) -> tuple[int, ...]:
    rank = node.inputs[0].type.ndim
    return tuple(range(rank)) if node.op.axis is None else tuple(a % rank for a in node.op.axis)


def _reduce_bits(b: Builder, name: str, x: Any, axes: tuple[int, ...]) -> Any:
    if x.dtype == bool and name == "parity":
        return b.operator("&", b.call("sum", x, axes), 1)
    if x.dtype == bool:
        return b.call(name, x, axes)
    places = b.call("arange", 8 * x.dtype.itemsize, dtype=x.dtype)
    bits = b.operator("&", b.operator(">>", b.index(x, ..., None), places), 1)
    reduced = _reduce_bits(b, name, b.value(bits, "bool"), axes)
    return b.call("sum", b.operator("<<", b.value(reduced, x.dtype), places), -1)


@translates(
    CAReduce,
    math.NonZeroDimsCAReduce,
    accepts=lambda op: type(op.scalar_op) in (*_NUMERIC, *_BITWISE, math.MulWithoutZeros),
)
def _reduce(b: Builder, node: Node, x: Term) -> Term:
    op, axes, dtype = node.op, _axes(node), node.outputs[0].type.dtype
    kind = type(op.scalar_op)
    x = b.value(x, op.acc_dtype or dtype)
    if getattr(op, "initial", False) and any(b.number(x.shape[axis]) == 0 for axis in axes):
        kept = [length for axis, length in enumerate(x.shape) if axis not in axes]
        return b.call("broadcast_to", np.asarray(op.initial_value(dtype), dtype), kept)
    if kind in _NUMERIC:
        return b.call(_NUMERIC[kind], x, axes)
    if kind in _BITWISE:
        return _reduce_bits(b, _BITWISE[kind], x, axes)
    counts = b.value(x, "bool")
    total = b.call("prod", b.call("where", counts, x, True), axes)
    return b.call("where", b.call("any", counts, axes), total, False)


@translates(math.Argmax)
def _argmax(b: Builder, node: Node, x: Term) -> Term:
    x, axes = b.value(x), _axes(node)
    if len(axes) == 1:
        return b.call("argmax", x, axes[0])
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [*(x.shape[axis] for axis in kept), product(b, [x.shape[axis] for axis in axes])]
    return b.call("argmax", b.call("reshape", b.call("transpose", x, (*kept, *axes)), shape), -1)


@translates(CumOp)
def _cumulative(b: Builder, node: Node, x: Term) -> Term:
    name = "cumsum" if node.op.mode == "add" else "cumprod"
    return b.call(name, b.value(x, node.outputs[0].type.dtype), node.op.axis)


@translates(SortOp, ArgSortOp)
def _sort(b: Builder, node: Node, x: Term) -> Term:
    return b.call("sort" if isinstance(node.op, SortOp) else "argsort", b.value(x), node.op.axis)


@translates(Unique)
def _unique(b: Builder, node: Node, x: Term) -> Term:
    x = b.call("ravel", b.value(x)) if node.op.axis is None else x
    return traced(b, "numpy.unique", x, **node.op._props_dict())
