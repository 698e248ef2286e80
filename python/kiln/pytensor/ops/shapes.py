"""Ops that ask for shapes, make arrays or rearrange them."""

from functools import reduce
from typing import Any

import numpy as np
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp, ViewOp
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from kiln.pytensor.builder import (
    Builder,
    Node,
    Size,
    Term,
    is_known,
    is_static,
    never,
    translates,
)


def product(b: Builder, sizes: Any) -> Size:
    return reduce(lambda x, y: b.arithmetic("*", x, y), sizes, 1)


@translates(DeepCopyOp, TypeCastingOp, ViewOp, extra_ops.CpuContiguous, folds=never)
@translates("pymc.variational.minibatch_rv.MinibatchRandomVariable", folds=never)
@translates(basic.TensorFromScalar, basic.ScalarFromTensor, folds=never)
def _identity(b: Builder, node: Node, x: Term, *_: Term) -> Term:
    return x


@translates(Shape)
def _shape(b: Builder, node: Node, x: Term) -> Term:
    return list(b.shape(x))


@translates(Shape_i)
def _length(b: Builder, node: Node, x: Term) -> Term:
    return b.shape(x)[node.op.i]


@translates(SpecifyShape)
def _specify_shape(b: Builder, node: Node, x: Term, *expected: Term) -> Term:
    for axis, length in enumerate(expected):
        if length is None:
            continue
        have, want = b.shape(x)[axis], b.size(length)
        is_equal = have == want if is_static(have, want) else b.operator("==", have, want)
        x = b.check(x, is_equal, AssertionError, f"SpecifyShape: axis {axis} has another length")
        if is_static(want) and not is_static(have):
            positions = b.call("arange", want)
            x = b.call("take", x, positions, axis=axis)
    return x


@translates(DimShuffle)
def _dimshuffle(b: Builder, node: Node, x: Term) -> Term:
    op, shape = node.op, b.shape(x)
    ordered = b.call("transpose", b.value(x), (*op.shuffle, *op.drop))
    return b.call("reshape", ordered, [1 if axis == "x" else shape[axis] for axis in op.new_order])


def _reshaped(b: Builder, x: Term, sizes: list[Size]) -> Term:
    # A length that is computed could turn out to be -1.
    return b.call(
        "reshape", b.value(x), [s if is_static(s) or s.is_size else b.number(s) for s in sizes]
    )


@translates(Reshape)
def _reshape(b: Builder, node: Node, x: Term, shape: Term) -> Term:
    sizes = b.sizes(shape)
    if len(sizes) != node.op.ndim:
        raise ValueError(f"a shape of {len(sizes)} lengths for {node.op.ndim} axes")
    return _reshaped(b, x, sizes)


@translates(JoinDims)
def _join_dims(b: Builder, node: Node, x: Term) -> Term:
    shape, start = b.shape(x), node.op.start_axis
    stop = start + node.op.n_axes
    return _reshaped(b, x, [*shape[:start], product(b, shape[start:stop]), *shape[stop:]])


@translates(SplitDims)
def _split_dims(b: Builder, node: Node, x: Term, parts: Term) -> Term:
    shape, axis = b.shape(x), node.op.axis
    return _reshaped(b, x, [*shape[:axis], *b.sizes(parts), *shape[axis + 1 :]])


@translates(basic.Alloc, folds=never)
def _alloc(b: Builder, node: Node, x: Term, *lengths: Term) -> Term:
    shape = [*map(b.size, lengths)]
    x = b.unstretched(node.inputs[0], x, shape)
    if is_known(x) and is_static(*shape) and node.outputs[0].type.dtype == "int64":
        return np.broadcast_to(x, shape)
    return b.call("broadcast_to", b.value(x), shape)


@translates(basic.AllocEmpty, folds=never)
def _alloc_empty(b: Builder, node: Node, *lengths: Term) -> Term:
    return b.call("zeros", [*map(b.size, lengths)], np.dtype(node.op.dtype))


@translates(basic.ARange, folds=never)
def _arange(b: Builder, node: Node, *terms: Term) -> Term:
    bounds = [term.item() if is_known(term) else term for term in terms]
    if np.dtype(node.op.dtype).kind != "f" and any(v.type.dtype[0] == "f" for v in node.inputs):
        return np.arange(*map(b.number, terms), dtype=node.op.dtype)
    if np.dtype(node.op.dtype).kind == "f":
        return _float_range(b, np.dtype(node.op.dtype), *terms)
    return b.call("arange", *bounds)


def _float_range(b: Builder, dtype: Any, *terms: Term) -> Term:
    """Rounds as NumPy does, whose step is the difference between the first two elements."""
    bounds = [float(term) if is_known(term) else b.value(term, "float64") for term in terms]
    [count] = b.call("arange", *bounds).shape
    start, _, step = (b.value(term, "float64") for term in terms)
    first, second = b.value(start, dtype), b.value(b.operator("+", start, step), dtype)
    step, positions = b.operator("-", second, first), b.call("arange", count, dtype=dtype)
    # Going by way of the sign keeps the product from being fused with the sum.
    distances = b.call("copysign", b.operator("*", positions, step), step)
    rest = b.operator("+", first, distances)
    return b.call("where", b.operator("==", positions, 1), second, rest)


@translates(basic.Eye, folds=never)
def _eye(b: Builder, node: Node, rows: Term, columns: Term, offset: Term) -> Term:
    return b.operator("==", _diagonal_numbers(b, b.size(rows), b.size(columns)), b.value(offset))


def _diagonal_numbers(b: Builder, rows: Size, columns: Size) -> Any:
    if any(is_static(length) and length < 0 for length in (rows, columns)):
        raise ValueError("negative dimensions are not allowed")
    return b.operator("-", b.call("arange", columns), b.index(b.call("arange", rows), ..., None))


@translates(extra_ops.FillDiagonalOffset)
def _fill_offset_diagonal(b: Builder, node: Node, x: Term, fill: Term, offset: Term) -> Term:
    is_filled = b.operator("==", _diagonal_numbers(b, *b.shape(x)), b.value(offset))
    return b.call("where", is_filled, b.value(fill), b.value(x))


@translates(extra_ops.FillDiagonal)
def _fill_diagonal(b: Builder, node: Node, x: Term, fill: Term) -> Term:
    shape = b.shape(x)
    if len(shape) == 2:
        return _fill_offset_diagonal(b, node, x, fill, np.int64(0))
    if len({b.number(length) for length in shape}) > 1:
        raise ValueError("all the axes must have one length")
    diagonal = (b.call("arange", shape[0]),) * len(shape)
    return b.graph.update_at(b.value(x), diagonal, "set", b.value(fill))


@translates(extra_ops.Bartlett, folds=never)
def _bartlett(b: Builder, node: Node, length: Term) -> Term:
    return np.bartlett(b.number(length))


@translates(basic.MakeVector)
def _make_vector(b: Builder, node: Node, *items: Term) -> Term:
    if node.op.dtype == "int64":
        return [*map(b.size, items)]
    return b.call("stack", [b.value(item, node.op.dtype) for item in items])


@translates(basic.Join)
def _join(b: Builder, node: Node, *pieces: Term) -> Term:
    dtype = node.outputs[0].type.dtype
    if dtype == "int64" and any(isinstance(piece, list) for piece in pieces):
        if all(isinstance(piece, list) or is_known(piece) for piece in pieces):
            return [size for piece in pieces for size in b.sizes(piece)]
    return b.call("concatenate", [b.value(piece, dtype) for piece in pieces], node.op.axis)


@translates(basic.Split)
def _split(b: Builder, node: Node, x: Term, splits: Term) -> Term:
    lengths, axis = [b.number(length) for length in b.sizes(splits)], node.op.axis
    total = b.number(b.shape(x)[axis])
    if len(lengths) != node.op.len_splits or sum(lengths) != total or min(lengths, default=0) < 0:
        raise ValueError(f"cannot split a length of {total} into {lengths}")
    return tuple(b.call("split", b.value(x), np.cumsum(lengths[:-1]).tolist(), axis))


@translates(basic.ExtractDiag)
def _extract_diagonal(b: Builder, node: Node, x: Term) -> Term:
    return b.call("diagonal", b.value(x), node.op.offset, node.op.axis1, node.op.axis2)


@translates("pymc.math.BatchedDiag")
def _batched_diagonal(b: Builder, node: Node, x: Term) -> Term:
    length = b.shape(x)[1]
    is_diagonal = b.operator("==", _diagonal_numbers(b, length, length), 0)
    return b.call("where", is_diagonal, b.index(x, ..., None), False)


@translates(extra_ops.Repeat, folds=never)
def _repeat(b: Builder, node: Node, x: Term, repeats: Term) -> Term:
    axis = node.op.axis
    if is_known(repeats):
        positions = np.repeat(np.arange(b.number(b.shape(x)[axis])), repeats)
        return b.call("take", b.value(x), b.value(positions), axis=axis)
    return b.call("repeat", b.value(x), b.value(repeats), axis)
