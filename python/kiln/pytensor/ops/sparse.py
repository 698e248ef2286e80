"""Products with sparse matrices.

A module holds only dense arrays, so a rewrite takes each sparse operand apart. A constant, or a
matrix that the graph builds, is taken apart at once. Any other is unpacked before the module runs.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy.sparse
from pytensor.compile import optdb
from pytensor.compile.ops import DeepCopyOp
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import copy_stack_trace, dfs_rewriter, node_rewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse import basic, math
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.shape import Shape, Shape_i

from kiln._library import sparse
from kiln._library.common import as_array, where, zeros
from kiln.pytensor.builder import Builder, Node, Term, Variable, is_known, translates
from kiln.pytensor.guest import traced

_TRANSPOSED = {"csr": "csc", "csc": "csr"}
# The products that keep a matrix's pattern, and the axes along which their dense factor runs.
_FACTORS = {
    math.MultiplySparseDense: (0, 1),
    math.MultiplySparseDenseVector: (1,),
    basic.RowScaleCSC: (0,),
    basic.ColScaleCSC: (1,),
}


class Unpack(Op):
    """The three arrays of a matrix, and an empty one whose first two lengths are its shape."""

    __props__ = ()
    view_map = {0: [0], 1: [0], 2: [0]}

    def make_node(self, x: Variable) -> Apply:
        frame = pt.tensor(dtype="int8", shape=(*x.type.shape, 0))
        return Apply(self, [x], [pt.vector(dtype=x.type.dtype), pt.ivector(), pt.ivector(), frame])

    def perform(self, node: Node, inputs: Any, cells: Any) -> None:
        [x] = inputs
        arrays = x.data[: x.nnz], x.indices[: x.nnz], x.indptr, np.empty((*x.shape, 0))
        for cell, array, variable in zip(cells, arrays, node.outputs, strict=True):
            cell[0] = np.asarray(array, variable.type.dtype)


def only_repacks(node: Node) -> bool:
    """Whether a node that runs in Python does no arithmetic, and so is no fallback."""
    if isinstance(node.op, DeepCopyOp):
        return _is_sparse(node.inputs[0])
    return isinstance(node.op, Unpack | basic.CSM | basic.Transpose)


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


def _is_sparse(variable: Variable) -> bool:
    return isinstance(variable.type, SparseTensorType)


def _factors(x: _Parts, dense: Variable, axes: tuple[int, ...]) -> Variable:
    """What multiplies each element. Unless it is a scalar, `dense` runs along those axes."""
    if dense.type.ndim == 0:
        return dense
    fits = (pt.eq(dense.shape[i], x[4:][axis]) for i, axis in enumerate(axes))
    dense = CheckAndRaise(ValueError, "Shape mismatch on axis of a sparse matrix")(dense, *fits)
    return dense[tuple(x.places()[axis] for axis in axes)]


def _parts(x: Variable) -> _Parts:
    op: Any = x.owner and x.owner.op
    inputs: Any = x.owner and x.owner.inputs
    if isinstance(x, Constant):
        arrays = x.data.data[: x.data.nnz], x.data.indices[: x.data.nnz], x.data.indptr
        return _Parts(x.type.format, *map(pt.constant, (*arrays, *map(np.int64, x.data.shape))))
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
    *arrays, frame = Unpack()(x)
    return _Parts(x.type.format, *arrays, *(Shape_i(i)(frame) for i in range(2)))


class _OfParts(Op):
    """An op on the parts of one or two matrices, and then any dense arrays."""

    __props__ = ("formats", "dtype")

    def __init__(self, formats: tuple[str, ...], dtype: str) -> None:
        self.formats, self.dtype = formats, dtype

    def operands(self, inputs: Any) -> list[Any]:
        matrices = [
            getattr(scipy.sparse, f"{format}_array")(
                tuple(inputs[5 * i : 5 * i + 3]), shape=tuple(map(int, inputs[5 * i + 3 :][:2]))
            )
            for i, format in enumerate(self.formats)
        ]
        return [*matrices, *inputs[5 * len(matrices) :]]


class TimesDense(_OfParts):
    def make_node(self, *inputs: Variable) -> Apply:
        shape = (None, *inputs[-1].type.shape[1:])
        return Apply(self, list(inputs), [pt.tensor(dtype=self.dtype, shape=shape)])

    def perform(self, node: Node, inputs: Any, cells: Any) -> None:
        matrix, dense = self.operands(inputs)
        cells[0][0] = np.asarray(matrix @ dense, self.dtype)


class TimesSparse(_OfParts):
    """Gives the three arrays of the product, by rows."""

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [pt.vector(dtype=self.dtype), pt.ivector(), pt.ivector()])

    def perform(self, node: Node, inputs: Any, cells: Any) -> None:
        left, right = self.operands(inputs)
        product = (left @ right).tocsr()
        arrays = product.data, product.indices, product.indptr
        for cell, array, variable in zip(cells, arrays, node.outputs, strict=True):
            cell[0] = np.asarray(array, variable.type.dtype)


def _matrix(b: Builder, format: str, terms: Any, arrays: Any) -> sparse.Sparse:
    """`arrays` are the first three terms, traced. A known pattern makes a quicker product."""
    shape = tuple(map(b.number, terms[3:5]))
    if is_known(terms[1]) and is_known(terms[2]):
        arrays = terms[0] if is_known(terms[0]) else arrays[0], *terms[1:3]
    named = dict(zip(("data", "indices", "indptr"), arrays, strict=True))
    if b.shape(terms[2]) != (shape[format == "csc"] + 1,):
        raise ValueError("the pointers of a sparse matrix do not fit its shape")
    return sparse.Sparse(sparse.Structure(format, "array", shape), named)


@translates(TimesDense)
def _times_dense(b: Builder, node: Node, *terms: Term) -> Term:
    def multiply(dense: Any, *arrays: Any) -> Any:
        return _matrix(b, node.op.formats[0], terms, arrays) @ dense

    return traced(b, multiply, b.value(terms[5], node.op.dtype), *terms[:3])


@translates(TimesSparse)
def _times_sparse(b: Builder, node: Node, *terms: Term) -> Term:
    def multiply(*arrays: Any) -> Any:
        left = _matrix(b, node.op.formats[0], terms[:5], arrays[:3])
        return sparse.product_by_rows(left, _matrix(b, node.op.formats[1], terms[5:], arrays[3:]))

    return traced(b, multiply, *terms[:3], *terms[5:8])


@translates(math.StructuredDotGradCSR, math.StructuredDotGradCSC)
def _sampled_product(b: Builder, node: Node, *terms: Term) -> Term:
    def at_elements(indices: Any, pointers: Any, dense: Any, slope: Any) -> Any:
        owners = sparse.owners(pointers, indices.shape[0])
        by_rows = isinstance(node.op, math.StructuredDotGradCSR)
        rows, columns = (owners, indices) if by_rows else (indices, owners)
        return np.sum(slope[rows] * dense[columns], 1)

    return traced(b, at_elements, *terms)


@translates(basic.CSMGrad)
def _gradient_of_data(b: Builder, node: Node, *terms: Term) -> Term:
    """For each element of a matrix, the sum of those of its gradient in the same place."""

    def matched(indices: Any, pointers: Any, slope: Any, *pattern: Any) -> Any:
        wanted, places = (
            as_array(sparse.owners(starts, minor.shape[0]), np.int64) << 32 | minor
            for minor, starts in ((indices, pointers), pattern)
        )
        ordered = np.append(np.sort(wanted), np.iinfo(np.int64).max)
        at = np.searchsorted(ordered, places)
        totals = (
            zeros(ordered.shape, slope.dtype).at[at].add(where(ordered[at] == places, slope, 0))
        )
        return totals[np.searchsorted(ordered, wanted)]

    return traced(b, matched, *terms[1:3], *terms[4:7])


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
    if _is_sparse(x) and _is_sparse(y):
        format = getattr(result, "format", "csr")
        product = _sparse_product(_parts(x), _parts(y), format, result.dtype)
        return product.packed(result) if isinstance(result, SparseTensorType) else _dense(product)
    if _is_sparse(x):
        dense = _times(_parts(x), y, result.dtype)
    else:
        dense = _times(_parts(y).transposed(), x.T, result.dtype).T
    if not isinstance(result, SparseTensorType):
        return dense
    major = dense if result.format == "csr" else dense.T
    owners, indices = pt.nonzero(major)
    pointers = pt.concatenate([[0], pt.cumsum(pt.neq(major, 0).sum(1))])
    positions = (v.astype("int32") for v in (indices, pointers))
    return _Parts(result.format, major[owners, indices], *positions, *dense.shape).packed(result)


_PRODUCTS = [
    math.Dot,
    math.StructuredDot,
    math.TrueDot,
    math.SpSum,
    basic.DenseFromSparse,
    *_FACTORS,
]


def _take_apart_products(fgraph: Any, node: Node) -> Any:
    [old] = node.outputs
    x, *others = node.inputs
    if type(node.op) in _FACTORS:
        new = _parts(old).packed(old.type)
    elif isinstance(node.op, math.SpSum):
        new = _sum(_parts(x), node.op.axis, old.type.dtype)
    elif isinstance(node.op, basic.DenseFromSparse):
        new = _dense(_parts(x))
    else:
        new = _product(x, others[0], old.type)
    return [copy_stack_trace(old, new if _is_sparse(old) else old.type.filter_variable(new))]


def _take_apart_properties(fgraph: Any, node: Node) -> Any:
    """So that the gradient of a matrix that the graph builds stays in one module."""
    [x] = node.inputs
    if not _is_sparse(x):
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
        node_rewriter(_PRODUCTS)(_take_apart_products),
        node_rewriter([Shape, Shape_i, basic.CSMProperties])(_take_apart_properties),
    ),
    "kiln",
    position=11,
    use_db_name_as_tag=False,
)
