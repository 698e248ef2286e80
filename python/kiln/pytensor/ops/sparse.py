"""Products with sparse matrices, as ops on the dense arrays that sparse_rewrites.py gives them."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.sparse
from pytensor.compile.ops import DeepCopyOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.sparse import basic, math
from pytensor.sparse.type import SparseTensorType

from kiln._library import sparse
from kiln._library.common import as_array, where, zeros
from kiln.pytensor.builder import Builder, Node, Term, Variable, is_known, translates
from kiln.pytensor.guest import traced


def by_rows_or_columns(matrix: Any) -> Any:
    """A matrix of blocks is taken by rows."""
    return matrix if matrix.format == "csc" else matrix.tocsr()


class Unpack(Op):
    """The three arrays of a matrix, and an empty one whose first two lengths are its shape."""

    __props__ = ()
    view_map = {0: [0], 1: [0], 2: [0]}

    def make_node(self, x: Variable) -> Apply:
        frame = pt.tensor(dtype="int8", shape=(*x.type.shape, 0))
        return Apply(self, [x], [pt.vector(dtype=x.type.dtype), pt.ivector(), pt.ivector(), frame])

    def perform(self, node: Node, inputs: Any, cells: Any) -> None:
        x = by_rows_or_columns(inputs[0])
        arrays = x.data[: x.nnz], x.indices[: x.nnz], x.indptr, np.empty((*x.shape, 0))
        for cell, array, variable in zip(cells, arrays, node.outputs, strict=True):
            cell[0] = np.asarray(array, variable.type.dtype)


def is_sparse(variable: Variable) -> bool:
    return isinstance(variable.type, SparseTensorType)


def only_repacks(node: Node) -> bool:
    """Whether a node that runs in Python does no arithmetic, and so is no fallback."""
    if isinstance(node.op, DeepCopyOp):
        return is_sparse(node.inputs[0])
    return isinstance(node.op, Unpack | basic.CSM | basic.Transpose)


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
