"""Takes the sparse operands of products apart, since a module holds only dense arrays.

A constant, or a matrix that the graph builds, is taken apart at once. Any other is unpacked before
the module runs.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import copy_stack_trace, dfs_rewriter, node_rewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse import basic, math
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.shape import Shape, Shape_i

from kiln.pytensor.builder import Node, Variable
from kiln.pytensor.ops.sparse import TimesDense, TimesSparse, Unpack, by_rows_or_columns, is_sparse

_TRANSPOSED = {"csr": "csc", "csc": "csr"}
# The products that keep a matrix's pattern, and the axes along which their dense factor runs.
_FACTORS = {
    math.MultiplySparseDense: (0, 1),
    math.MultiplySparseDenseVector: (1,),
    basic.RowScaleCSC: (0,),
    basic.ColScaleCSC: (1,),
}
_PLACE_BY_PLACE = {math.MultiplySparseSparse: operator.mul, math.AddSparseSparse: operator.add}
_fitting = CheckAndRaise(ValueError, "Shape mismatch on axis of a sparse matrix")


class _Parts(NamedTuple):
    format: str
    data: Variable
    indices: Variable
    pointers: Variable
    rows: Variable
    columns: Variable

    def transposed(self) -> "_Parts":
        return self._replace(format=_TRANSPOSED[self.format], rows=self.columns, columns=self.rows)

    def places(self) -> tuple[Variable, Variable]:
        """The row and the column of each element."""
        counted = pt.arange(self.indices.shape[0])
        major = pt.searchsorted(self.pointers, counted, side="right") - 1
        return (major, self.indices) if self.format == "csr" else (self.indices, major)

    def packed(self, kind: Any) -> Variable:
        """Of that type, whose lengths CSM could not tell."""
        node = basic.CSM(self.format).make_node(*self[1:4], pt.stack(self[4:]).astype("int32"))
        return Apply(node.op, node.inputs, [kind()]).outputs[0]


def _factors(x: _Parts, dense: Variable, axes: tuple[int, ...]) -> Variable:
    """What multiplies each element. Unless it is a scalar, `dense` runs along those axes."""
    if dense.type.ndim == 0:
        return dense
    fits = (pt.eq(dense.shape[i], x[4:][axis]) for i, axis in enumerate(axes))
    return _fitting(dense, *fits)[tuple(x.places()[axis] for axis in axes)]


def _nonzeros(dense: Variable, format: str) -> _Parts:
    major = dense if format == "csr" else dense.T
    owners, indices = pt.nonzero(major)
    pointers = pt.concatenate([[0], pt.cumsum(pt.neq(major, 0).sum(1))])
    positions = (v.astype("int32") for v in (indices, pointers))
    return _Parts(format, major[owners, indices], *positions, *dense.shape)


def _merged(x: _Parts, y: _Parts, combine: Callable[..., Any], dtype: str) -> _Parts:
    """A function of the two elements in each place where either has one. Zeros are dropped."""
    if x.format == "csc":
        return _merged(x.transposed(), y.transposed(), combine, dtype).transposed()
    width = pt.maximum(x.columns, 1)
    keys = [rows.astype("int64") * width + columns for rows, columns in (x.places(), y.places())]
    places = pt.unique(_fitting(pt.concatenate(keys), *map(pt.eq, x[4:], y[4:])))
    sides = (
        pt.zeros(places.shape, dtype)[pt.searchsorted(places, own)].inc(side.data.astype(dtype))
        for own, side in zip(keys, (x, y), strict=True)
    )
    data = combine(*sides)
    [kept] = pt.nonzero(data)
    pointers = pt.searchsorted(places[kept], pt.arange(x.rows + 1) * width)
    indices = (places[kept] % width).astype("int32")
    return _Parts("csr", data[kept], indices, pointers.astype("int32"), x.rows, x.columns)


def _sampled(x: Variable, y: Variable, pattern: _Parts, dtype: str) -> _Parts:
    """The elements of `pattern` times those of x @ y.T."""
    rows, columns = pattern.places()
    fits = map(pt.eq, (x.shape[0], y.shape[0]), pattern[4:])
    products = (_fitting(x, *fits)[rows] * y[columns]).sum(1)
    return pattern._replace(data=(pattern.data * products).astype(dtype))


def _parts(x: Variable) -> _Parts:
    op: Any = x.owner and x.owner.op
    inputs: Any = x.owner and x.owner.inputs
    if isinstance(x, Constant):
        known = by_rows_or_columns(x.data)
        arrays = known.data[: known.nnz], known.indices[: known.nnz], known.indptr
        return _Parts(known.format, *map(pt.constant, (*arrays, *map(np.int64, known.shape))))
    if isinstance(op, basic.CSM):
        return _Parts(op.format, *inputs[:3], *(inputs[3][i].astype("int64") for i in range(2)))
    if isinstance(op, basic.Transpose):
        return _parts(inputs[0]).transposed()
    if isinstance(op, basic.Cast) or type(op) in _FACTORS:
        parts = _parts(inputs[0])
        data = parts.data.astype(x.type.dtype)
        if type(op) in _FACTORS:
            data = (data * _factors(parts, inputs[1], _FACTORS[type(op)])).astype(x.type.dtype)
        return parts._replace(data=data)
    if isinstance(op, basic.SparseFromDense):
        return _nonzeros(inputs[0], op.format)
    if type(op) in _PLACE_BY_PLACE:
        return _merged(
            _parts(inputs[0]), _parts(inputs[1]), _PLACE_BY_PLACE[type(op)], x.type.dtype
        )
    if isinstance(op, math.SamplingDot):
        return _sampled(inputs[0], inputs[1], _parts(inputs[2]), x.type.dtype)
    *arrays, frame = Unpack()(x)
    return _Parts(
        "csc" if x.type.format == "csc" else "csr", *arrays, *(Shape_i(i)(frame) for i in range(2))
    )


def _times(x: _Parts, dense: Variable, dtype: str) -> Variable:
    return TimesDense((x.format,), dtype)(*x[1:], dense)


def _sparse_product(x: _Parts, y: _Parts, format: str, dtype: str) -> _Parts:
    if format == "csc":
        return _sparse_product(y.transposed(), x.transposed(), "csr", dtype).transposed()
    data, indices, pointers = TimesSparse((x.format, y.format), dtype)(*x[1:], *y[1:])
    return _Parts("csr", data, indices, pointers, x.rows, y.columns)


def _dense(x: _Parts) -> Variable:
    return pt.zeros((x.rows, x.columns), x.data.dtype)[x.places()].inc(x.data)


def _sum(x: _Parts, axis: int | None, dtype: str) -> Variable:
    if axis is None:
        return x.data.sum().astype(dtype)
    return pt.zeros((x[4:][1 - axis],), dtype)[x.places()[1 - axis]].inc(x.data)


def _product(x: Variable, y: Variable, result: Any) -> Variable | None:
    if is_sparse(x) and is_sparse(y):
        format = getattr(result, "format", "csr")
        product = _sparse_product(_parts(x), _parts(y), format, result.dtype)
        return product.packed(result) if isinstance(result, SparseTensorType) else _dense(product)
    if is_sparse(x):
        dense = _times(_parts(x), y, result.dtype)
    else:
        dense = _times(_parts(y).transposed(), x.T, result.dtype).T
    if not isinstance(result, SparseTensorType):
        return dense
    return _nonzeros(dense, result.format).packed(result)


_PRODUCTS = [math.Dot, math.StructuredDot, math.TrueDot, math.SpSum, basic.DenseFromSparse]
_MADE_IN_PARTS = [*_FACTORS, *_PLACE_BY_PLACE, math.SamplingDot, basic.SparseFromDense]


def _take_apart_products(fgraph: Any, node: Node) -> Any:
    [old] = node.outputs
    x, *others = node.inputs
    if is_sparse(old) and old.type.format not in _TRANSPOSED:
        return None
    if type(node.op) in _MADE_IN_PARTS:
        new = _parts(old).packed(old.type)
    elif isinstance(node.op, math.SpSum):
        new = _sum(_parts(x), node.op.axis, old.type.dtype)
    elif isinstance(node.op, basic.DenseFromSparse):
        new = _dense(_parts(x))
    else:
        new = _product(x, others[0], old.type)
    return [copy_stack_trace(old, new if is_sparse(old) else old.type.filter_variable(new))]


def _take_apart_gradients(fgraph: Any, node: Node) -> Any:
    """Of a product with a sparse factor or result: slope @ factor.T, at the places of a pattern."""
    [old], (indices, pointers, factor, slope) = node.outputs, node.inputs
    if not (is_sparse(factor) and is_sparse(slope)):
        dense = [_dense(_parts(v)) if is_sparse(v) else v for v in (factor, slope)]
        return None if dense == [factor, slope] else [node.op(indices, pointers, *dense)]
    format = "csr" if isinstance(node.op, math.StructuredDotGradCSR) else "csc"
    whole = _sparse_product(_parts(slope), _parts(factor).transposed(), format, old.type.dtype)
    shape, blank = pt.stack(whole[4:]), pt.zeros(indices.shape, old.type.dtype)
    new = basic.CSMGrad()(blank, indices, pointers, shape, *whole[1:4], shape)
    return [copy_stack_trace(old, old.type.filter_variable(new))]


def _take_apart_properties(fgraph: Any, node: Node) -> Any:
    """So that the gradient of a matrix that the graph builds stays in one module."""
    [x] = node.inputs
    if not is_sparse(x):
        return None
    parts = _parts(x)
    shape = pt.stack(parts[4:])
    if isinstance(node.op, basic.CSMProperties):
        new = [parts.data, *(v.astype("int32") for v in (*parts[2:4], shape))]
    else:
        new = [shape if isinstance(node.op, Shape) else parts[4 + node.op.i]]
    return [old.type.filter_variable(v) for old, v in zip(node.outputs, new, strict=True)]


optdb.register(
    "kiln_take_apart_sparse",
    dfs_rewriter(
        node_rewriter(_PRODUCTS + _MADE_IN_PARTS)(_take_apart_products),
        node_rewriter([math.StructuredDotGradCSR, math.StructuredDotGradCSC])(
            _take_apart_gradients
        ),
        node_rewriter([Shape, Shape_i, basic.CSMProperties])(_take_apart_properties),
    ),
    "kiln",
    position=11,
    use_db_name_as_tag=False,
)
