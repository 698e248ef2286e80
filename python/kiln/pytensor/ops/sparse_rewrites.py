"""Takes sparse operands apart, since a module holds only dense arrays.

A constant, or a matrix that the graph builds, is taken apart at once. Any other is unpacked before
the module runs.
"""

import operator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import copy_stack_trace, dfs_rewriter, node_rewriter
from pytensor.sparse import basic, math
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.shape import Shape, Shape_i

from kiln.pytensor.builder import Node, Variable, is_dense
from kiln.pytensor.ops import sparse_parts
from kiln.pytensor.ops.sparse import Unpack, by_rows_or_columns, is_sparse
from kiln.pytensor.ops.sparse_parts import Parts

# The products that keep a matrix's pattern, and the axes along which their dense factor runs.
_FACTORS = {
    math.MultiplySparseDense: (0, 1),
    math.MultiplySparseDenseVector: (1,),
    basic.RowScaleCSC: (0,),
    basic.ColScaleCSC: (1,),
}
_PLACE_BY_PLACE = {math.MultiplySparseSparse: operator.mul, math.AddSparseSparse: operator.add}
_STACKS = {basic.VStack: 0, basic.HStack: 1}


def _parts(x: Variable) -> Parts:
    op: Any = x.owner and x.owner.op
    inputs: Any = x.owner and x.owner.inputs
    if isinstance(x, Constant):
        known = by_rows_or_columns(x.data)
        arrays = known.data[: known.nnz], known.indices[: known.nnz], known.indptr
        return Parts(known.format, *map(pt.constant, (*arrays, *map(np.int64, known.shape))))
    if isinstance(op, basic.CSM):
        return Parts(op.format, *inputs[:3], *(inputs[3][i].astype("int64") for i in range(2)))
    if isinstance(op, basic.Transpose):
        return _parts(inputs[0]).transposed()
    if isinstance(op, basic.Cast) or type(op) in _FACTORS:
        parts = _parts(inputs[0])
        data = parts.data.astype(x.type.dtype)
        if type(op) in _FACTORS:
            data = (data * sparse_parts.factors(parts, inputs[1], _FACTORS[type(op)])).astype(
                x.type.dtype
            )
        return parts._replace(data=data)
    if isinstance(op, basic.SparseFromDense):
        return sparse_parts.nonzeros(inputs[0], op.format)
    if type(op) in _PLACE_BY_PLACE:
        return sparse_parts.merged(
            _parts(inputs[0]), _parts(inputs[1]), _PLACE_BY_PLACE[type(op)], x.type.dtype
        )
    if isinstance(op, math.SamplingDot):
        return sparse_parts.sampled(inputs[0], inputs[1], _parts(inputs[2]), x.type.dtype)
    if type(op) in _STACKS and op.format in ("csr", "csc"):
        return sparse_parts.stacked([*map(_parts, inputs)], _STACKS[type(op)], op.format, op.dtype)
    if isinstance(op, basic.GetItemList):
        return sparse_parts.rows_at(_parts(inputs[0]), inputs[1])
    if isinstance(op, basic.GetItemListGrad):
        return sparse_parts.with_rows(_parts(inputs[0]), inputs[1], _parts(inputs[2]))
    if isinstance(op, basic.GetItem2ListsGrad):
        return sparse_parts.with_elements(_parts(inputs[0]), *inputs[1:])
    if isinstance(op, basic.GetItem2d):
        bounds = [v if is_dense(v) else None for v in inputs[1:]]
        return sparse_parts.sliced(_parts(inputs[0]), slice(*bounds[:3]), slice(*bounds[3:]))
    *arrays, frame = Unpack()(x)
    return Parts(
        "csc" if x.type.format == "csc" else "csr", *arrays, *(Shape_i(i)(frame) for i in range(2))
    )


def _product(x: Variable, y: Variable, result: Any) -> Variable | None:
    if is_sparse(x) and is_sparse(y):
        format = getattr(result, "format", "csr")
        product = sparse_parts.times_sparse(_parts(x), _parts(y), format, result.dtype)
        return (
            product.packed(result)
            if isinstance(result, SparseTensorType)
            else sparse_parts.as_dense(product)
        )
    if is_sparse(x):
        dense = sparse_parts.times_dense(_parts(x), y, result.dtype)
    else:
        dense = sparse_parts.times_dense(_parts(y).transposed(), x.T, result.dtype).T
    if not isinstance(result, SparseTensorType):
        return dense
    return sparse_parts.nonzeros(dense, result.format).packed(result)


_PRODUCTS = [math.Dot, math.StructuredDot, math.TrueDot]
_READS = [math.SpSum, basic.DenseFromSparse, basic.Diag, basic.GetItemScalar, basic.GetItem2Lists]
_MADE_IN_PARTS = [
    *_FACTORS,
    *_PLACE_BY_PLACE,
    *_STACKS,
    math.SamplingDot,
    basic.SparseFromDense,
    basic.GetItemList,
    basic.GetItemListGrad,
    basic.GetItem2ListsGrad,
    basic.GetItem2d,
]


def _take_apart(fgraph: Any, node: Node) -> Any:
    [old] = node.outputs
    x, *others = node.inputs
    if is_sparse(old) and old.type.format not in ("csr", "csc"):
        return None
    if type(node.op) in _MADE_IN_PARTS:
        new = _parts(old).packed(old.type)
    elif isinstance(node.op, math.SpSum):
        new = sparse_parts.total(_parts(x), node.op.axis, old.type.dtype)
    elif isinstance(node.op, basic.DenseFromSparse):
        new = sparse_parts.as_dense(_parts(x))
    elif isinstance(node.op, basic.Diag):
        new = sparse_parts.diagonal(_parts(x))
    elif isinstance(node.op, basic.GetItemScalar | basic.GetItem2Lists):
        found = sparse_parts.elements_at(_parts(x), others[0].ravel(), others[1].ravel())
        new = (found if old.type.ndim else found[0]).astype(old.type.dtype)
    else:
        new = _product(x, others[0], old.type)
    return [copy_stack_trace(old, new if is_sparse(old) else old.type.filter_variable(new))]


def _take_apart_gradients(fgraph: Any, node: Node) -> Any:
    """Of a product with a sparse factor or result: slope @ factor.T, at the places of a pattern."""
    [old], (indices, pointers, factor, slope) = node.outputs, node.inputs
    if not (is_sparse(factor) and is_sparse(slope)):
        dense = [sparse_parts.as_dense(_parts(v)) if is_sparse(v) else v for v in (factor, slope)]
        return None if dense == [factor, slope] else [node.op(indices, pointers, *dense)]
    format = "csr" if isinstance(node.op, math.StructuredDotGradCSR) else "csc"
    whole = sparse_parts.times_sparse(
        _parts(slope), _parts(factor).transposed(), format, old.type.dtype
    )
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
        node_rewriter(_PRODUCTS + _READS + _MADE_IN_PARTS)(_take_apart),
        node_rewriter([math.StructuredDotGradCSR, math.StructuredDotGradCSC])(
            _take_apart_gradients
        ),
        node_rewriter([Shape, Shape_i, basic.CSMProperties])(_take_apart_properties),
    ),
    "kiln",
    position=11,
    use_db_name_as_tag=False,
)
