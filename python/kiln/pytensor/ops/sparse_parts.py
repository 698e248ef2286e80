"""A sparse matrix as dense variables, and what can be done with one in that form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse import basic

from kiln.pytensor.builder import Variable
from kiln.pytensor.ops.sparse import TimesDense, TimesSparse

_TRANSPOSED = {"csr": "csc", "csc": "csr"}
_fitting = CheckAndRaise(ValueError, "Shape mismatch on axis of a sparse matrix")


class Parts(NamedTuple):
    format: str
    data: Variable
    indices: Variable
    pointers: Variable
    rows: Variable
    columns: Variable

    def transposed(self) -> "Parts":
        return self._replace(format=_TRANSPOSED[self.format], rows=self.columns, columns=self.rows)

    def places(self) -> tuple[Variable, Variable]:
        """The row and the column of each element."""
        counted = pt.arange(self.indices.shape[0])
        major = pt.searchsorted(self.pointers, counted, side="right") - 1
        return (major, self.indices) if self.format == "csr" else (self.indices, major)

    def keys(self, rows: Variable, columns: Variable) -> Variable:
        """A number for each of those places, which rises row by row."""
        return rows.astype("int64") * self.columns + columns

    def packed(self, kind: Any) -> Variable:
        """Of that type, whose lengths CSM could not tell."""
        node = basic.CSM(self.format).make_node(*self[1:4], pt.stack(self[4:]).astype("int32"))
        return Apply(node.op, node.inputs, [kind()]).outputs[0]


def factors(x: Parts, dense: Variable, axes: tuple[int, ...]) -> Variable:
    """What multiplies each element. Unless it is a scalar, `dense` runs along those axes."""
    if dense.type.ndim == 0:
        return dense
    fits = (pt.eq(dense.shape[i], x[4:][axis]) for i, axis in enumerate(axes))
    return _fitting(dense, *fits)[tuple(x.places()[axis] for axis in axes)]


def nonzeros(dense: Variable, format: str) -> Parts:
    major = dense if format == "csr" else dense.T
    owners, indices = pt.nonzero(major)
    pointers = pt.concatenate([[0], pt.cumsum(pt.neq(major, 0).sum(1))])
    positions = (v.astype("int32") for v in (indices, pointers))
    return Parts(format, major[owners, indices], *positions, *dense.shape)


def _from_sorted(
    data: Variable, rows: Variable, columns: Variable, height: Any, width: Any
) -> Parts:
    pointers = pt.searchsorted(rows, pt.arange(height + 1)).astype("int32")
    return Parts("csr", data, columns.astype("int32"), pointers, height, width)


def _from_places(format: str, data: Variable, places: Sequence[Variable], shape: Any) -> Parts:
    if format == "csc":
        return _from_places("csr", data, places[::-1], shape[::-1]).transposed()
    order = pt.argsort(places[0].astype("int64") * shape[1] + places[1])
    return _from_sorted(data[order], places[0][order], places[1][order], *shape)


def merged(x: Parts, y: Parts, combine: Callable[..., Any], dtype: str) -> Parts:
    """A function of the two elements in each place where either has one. Zeros are dropped."""
    if x.format == "csc":
        return merged(x.transposed(), y.transposed(), combine, dtype).transposed()
    keys = [x.keys(*side.places()) for side in (x, y)]
    places = pt.unique(_fitting(pt.concatenate(keys), *map(pt.eq, x[4:], y[4:])))
    sides = (
        pt.zeros(places.shape, dtype)[pt.searchsorted(places, own)].inc(side.data.astype(dtype))
        for own, side in zip(keys, (x, y), strict=True)
    )
    data = combine(*sides)
    [kept] = pt.nonzero(data)
    rows, columns = divmod(places[kept], pt.maximum(x.columns, 1))
    return _from_sorted(data[kept], rows, columns, x.rows, x.columns)


def sampled(x: Variable, y: Variable, pattern: Parts, dtype: str) -> Parts:
    """The elements of `pattern` times those of x @ y.T."""
    rows, columns = pattern.places()
    fits = map(pt.eq, (x.shape[0], y.shape[0]), pattern[4:])
    products = (_fitting(x, *fits)[rows] * y[columns]).sum(1)
    return pattern._replace(data=(pattern.data * products).astype(dtype))


def times_dense(x: Parts, dense: Variable, dtype: str) -> Variable:
    return TimesDense((x.format,), dtype)(*x[1:], dense)


def times_sparse(x: Parts, y: Parts, format: str, dtype: str) -> Parts:
    if format == "csc":
        return times_sparse(y.transposed(), x.transposed(), "csr", dtype).transposed()
    data, indices, pointers = TimesSparse((x.format, y.format), dtype)(*x[1:], *y[1:])
    return Parts("csr", data, indices, pointers, x.rows, y.columns)


def as_dense(x: Parts) -> Variable:
    return pt.zeros((x.rows, x.columns), x.data.dtype)[x.places()].inc(x.data)


def total(x: Parts, axis: int | None, dtype: str) -> Variable:
    if axis is None:
        return x.data.sum().astype(dtype)
    return pt.zeros((x[4:][1 - axis],), dtype)[x.places()[1 - axis]].inc(x.data)


def stacked(blocks: Sequence[Parts], axis: int, format: str, dtype: str) -> Parts:
    if axis == 1:
        turned = [block.transposed() for block in blocks]
        return stacked(turned, 0, _TRANSPOSED[format], dtype).transposed()
    ends, width = pt.cumsum(pt.stack([block.rows for block in blocks])), blocks[0].columns
    rows = [block.places()[0] + (ends[i] - block.rows) for i, block in enumerate(blocks)]
    columns = [block.places()[1] for block in blocks]
    data = pt.concatenate([block.data.astype(dtype) for block in blocks])
    data = _fitting(data, *(pt.eq(block.columns, width) for block in blocks))
    places = pt.concatenate(rows), pt.concatenate(columns)
    return _from_places(format, data, places, (ends[-1], width))


def rows_at(x: Parts, index: Variable) -> Parts:
    """Its product with those rows of the identity."""
    chosen = pt.arange(x.rows, dtype="int32")[index]
    ones, count = pt.ones(chosen.shape, x.data.dtype), chosen.shape[0]
    picker = Parts("csr", ones, chosen, pt.arange(count + 1, dtype="int32"), count, x.rows)
    return times_sparse(picker, x, x.format, x.data.dtype)


def sliced(x: Parts, *slices: slice) -> Parts:
    places, shape = [], []
    for old, length, own in zip(x.places(), x[4:], slices, strict=True):
        chosen = pt.arange(length)[own]
        places.append(pt.full((length,), -1, "int64")[chosen].set(pt.arange(chosen.shape[0]))[old])
        shape.append(chosen.shape[0])
    [kept] = pt.nonzero((places[0] >= 0) & (places[1] >= 0))
    return _from_places(x.format, x.data[kept], [new[kept] for new in places], shape)


def elements_at(x: Parts, rows: Variable, columns: Variable) -> Variable:
    """The indices may count from the end. Where a place is stored twice, its elements add up."""
    wanted = x.keys(pt.arange(x.rows)[rows], pt.arange(x.columns)[columns])
    ordered, own = pt.concatenate([pt.sort(wanted), [x.rows * x.columns]]), x.keys(*x.places())
    at = pt.searchsorted(ordered, own)
    totals = pt.zeros(ordered.shape, x.data.dtype)[at].inc(
        pt.where(pt.eq(ordered[at], own), x.data, 0)
    )
    return totals[pt.searchsorted(ordered, wanted)]


def _is_last(keys: Variable) -> Variable:
    """For each key, whether no later one equals it."""
    order = pt.argsort(keys, kind="stable")
    last = order[pt.searchsorted(keys[order], keys, side="right") - 1]
    return pt.eq(last, pt.arange(keys.shape[0]))


def _assigned(like: Parts, data: Variable, rows: Variable, columns: Variable) -> Parts:
    """Of that format and shape, with the sum of the data in each of the places, even a zero."""
    if like.format == "csc":
        return _assigned(like.transposed(), data, columns, rows).transposed()
    keys = like.keys(rows, columns)
    places = pt.unique(keys)
    totals = pt.zeros(places.shape, data.dtype)[pt.searchsorted(places, keys)].inc(data)
    rows, columns = divmod(places, pt.maximum(like.columns, 1))
    return _from_sorted(totals, rows, columns, like.rows, like.columns)


def with_rows(like: Parts, index: Variable, rows: Parts) -> Parts:
    """Zeros, but for `rows` at `index`. As in PyTensor, the last of a repeated index wins."""
    targets, (sources, columns) = pt.arange(like.rows)[index], rows.places()
    fits = pt.eq(rows.rows, index.shape[0]), pt.eq(rows.columns, like.columns)
    data = pt.where(_fitting(_is_last(targets), *fits)[sources], rows.data, 0)
    return _assigned(like, data.astype(like.data.dtype), targets[sources], columns)


def with_elements(like: Parts, rows: Variable, columns: Variable, elements: Variable) -> Parts:
    """The same for single elements."""
    places = pt.arange(like.rows)[rows], pt.arange(like.columns)[columns]
    data = pt.where(_is_last(like.keys(*places)), elements, 0)
    return _assigned(like, data.astype(like.data.dtype), *places)


def diagonal(x: Parts) -> Variable:
    square = CheckAndRaise(ValueError, "Diag only apply on square matrix")
    each = square(pt.arange(x.rows), pt.eq(x.rows, x.columns))
    return elements_at(x, each, each)
