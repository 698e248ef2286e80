"""The Subtensor ops, and others that turn values into positions or positions into values."""

from typing import Any

import numpy as np
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from kiln.pytensor.builder import Builder, Node, Term, is_known, is_static, translates
from kiln.pytensor.ops.elementwise import broadcast


def _index(b: Builder, node: Node, x: Term, terms: Any) -> tuple[Any, ...]:
    """A known mask becomes positions, so that the length of the result is known too."""

    def scalar(term: Term) -> Term:
        return term.item() if is_known(term) and term.ndim == 0 and term.dtype != bool else term

    index: list[Any] = []
    for item in unflatten_index_variables([*map(scalar, terms)], node.op.idx_list):
        if isinstance(item, int | slice):
            index.append(item)
        elif is_known(item) and item.dtype == bool and item.ndim > 0:
            axis = sum(i.ndim if getattr(i, "dtype", None) == "bool" else 1 for i in index)
            if b.shape(x)[axis : axis + item.ndim] != item.shape:
                raise IndexError(f"a mask of shape {item.shape} does not match axis {axis}")
            index.extend(map(b.value, np.nonzero(item)))
        else:
            index.append(b.value(item))
    return tuple(index)


@translates(Subtensor, AdvancedSubtensor)
def _subtensor(b: Builder, node: Node, x: Term, *terms: Term) -> Term:
    index = _index(b, node, x, terms)
    if isinstance(x, list) and isinstance(node.op, Subtensor) and all(map(is_known, terms)):
        return x[index[0]] if index else x
    return b.index(x, *index)


@translates(IncSubtensor, AdvancedIncSubtensor)
def _inc_subtensor(b: Builder, node: Node, x: Term, y: Term, *terms: Term) -> Term:
    op, index = node.op, _index(b, node, x, terms)
    x, y = b.value(x), b.value(y)
    if isinstance(op, AdvancedIncSubtensor) and op.idx_list == (0,):
        if node.inputs[2].type.ndim == 1 and node.inputs[2].type.dtype != "bool":
            y = b.unstretched(node.inputs[1], y, (*b.shape(terms[0]), *x.shape[1:]))
    if op.set_instead_of_inc:
        return b.graph.update_at(x, index, "set", y)
    if getattr(op, "ignore_duplicates", False):
        return b.graph.update_at(x, index, "set", b.operator("+", b.index(x, *index), y))
    return b.graph.update_at(x, index, "add", y)


@translates(basic.Nonzero)
def _nonzero(b: Builder, node: Node, x: Term) -> Term:
    return np.nonzero(x) if is_known(x) else tuple(b.call("nonzero", b.value(x)))


@translates(basic.PermuteRowElements)
def _permute_rows(b: Builder, node: Node, x: Term, order: Term) -> Term:
    x, order = broadcast(b, *b.aligned(node, [x, order], node.outputs[0].type.ndim))
    return b.call("take_along_axis", x, b.call("argsort", order) if node.op.inverse else order, -1)


def _in_range(b: Builder, positions: Term, length: Any, mode: str, message: str) -> Any:
    """NumPy's three ways with a position that is out of range."""
    positions = b.value(positions, "int64")
    if mode == "wrap":
        return b.operator("%", positions, length)
    inside = b.call("clip", positions, 0, b.arithmetic("-", length, 1))
    if mode == "clip":
        return inside
    return b.check(inside, b.operator("==", inside, positions), ValueError, message)


@translates(basic.Choose)
def _choose(b: Builder, node: Node, which: Term, choices: Term) -> Term:
    count, *shape = b.shape(choices)
    rank = len(shape)
    grid = [
        b.index(b.call("arange", length), ..., *[None] * (rank - 1 - axis))
        for axis, length in enumerate(shape)
    ]
    which = _in_range(b, which, count, node.op.mode, "invalid entry in choice array")
    return b.index(choices, which, *grid)


@translates(extra_ops.UnravelIndex)
def _unravel_index(b: Builder, node: Node, flat: Term, shape: Term) -> Term:
    step = -1 if node.op.order == "C" else 1
    lengths, total = b.sizes(shape), 1
    for length in lengths:
        total = b.arithmetic("*", total, length)
    rest, digits = _in_range(b, flat, total, "raise", "an index is out of bounds"), []
    for length in lengths[::step]:
        digits.append(b.operator("%", rest, length))
        rest = b.operator("//", rest, length)
    return tuple(digits[::step])


@translates(extra_ops.RavelMultiIndex)
def _ravel_multi_index(b: Builder, node: Node, *terms: Term) -> Term:
    *positions, shape = terms
    modes = np.broadcast_to(node.op.mode, len(positions))
    axes = [*zip(positions, b.sizes(shape), modes, strict=True)]
    flat: Any = 0
    for digits, length, mode in axes if node.op.order == "C" else axes[::-1]:
        if is_static(length) and length <= 0:
            raise ValueError("a length is not positive")
        digits = _in_range(b, digits, length, mode, "invalid entry in coordinates array")
        flat = b.operator("+", b.operator("*", flat, length), digits)
    return flat


@translates(extra_ops.SearchsortedOp)
def _searchsorted(b: Builder, node: Node, table: Term, x: Term, order: Term = None) -> Term:
    table = b.value(table) if order is None else b.index(table, b.value(order))
    return b.call("searchsorted", table, b.value(x), node.op.side)
