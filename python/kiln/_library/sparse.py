"""SciPy's sparse matrices in a trace, as arrays of values and positions.

A product gathers and scatters. Where the pattern is a constant, most of it is stored as rows of
equal length, whose sums need no scatter.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kiln import _foreign, _native
from kiln._library.common import arange, as_array, is_known, is_traced, result_type, where, zeros
from kiln._library.table import Function, named
from kiln._tracing import refusals
from kiln._tracing.trace import call, current

# The arrays that hold each format. Any other is converted to CSR.
_FIELDS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
}
_OPERATORS: dict[str, Function] = {"@": operator.matmul, "*": operator.mul}
_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}
# Rows are padded to the length that this share of them reach. A scatter costs a few gathers.
_SHARE_OF_FULL_ROWS = 1 / 3


class Structure(NamedTuple):
    """What a matrix is apart from its arrays. As a record of a tree, it is rebuilt from those."""

    format: str
    family: str  # "array" or "matrix".
    shape: tuple[int, ...]

    @property
    def stored_as(self) -> str:
        return self.format if self.format in _FIELDS else "csr"

    def kind(self, format: str) -> Any:
        return named(f"scipy.sparse.{format}_{self.family}")

    def __call__(self, arrays: dict[str, Any]) -> Any:
        is_data = all(isinstance(x, np.ndarray | _native.Array) for x in arrays.values())
        if not is_data or any(map(is_traced, arrays.values())):
            return Sparse(self, arrays)
        data, *positions = map(np.asarray, arrays.values())
        given = (data, tuple(positions)) if self.format == "coo" else (data, *positions)
        return self.kind(self.stored_as)(given, shape=self.shape).asformat(self.format)


def opened(matrix: Any) -> tuple[Structure, dict[str, Any]]:
    if type(matrix) is Sparse:
        return matrix._structure, dict(matrix._arrays)
    family = "matrix" if isinstance(matrix, named("scipy.sparse.spmatrix")) else "array"
    structure = Structure(matrix.format, family, matrix.shape)
    if matrix.ndim != 2 or type(matrix) is not structure.kind(matrix.format):
        raise refusals.unsupported(f"a {type(matrix).__name__} of {matrix.ndim} axes")
    stored = matrix.asformat(structure.stored_as)
    return structure, {name: getattr(stored, name) for name in _FIELDS[structure.stored_as]}


def operate(symbol: str, *operands: Any) -> Any:
    """An operator between a traced array and one of SciPy's matrices."""
    if symbol not in _OPERATORS:
        raise refusals.unsupported(f"{symbol} with a sparse matrix")
    return _OPERATORS[symbol](
        *(Sparse(*opened(x)) if _foreign.is_sparse(x) else x for x in operands)
    )


def owners(pointers: Any, count: Any) -> Any:
    """The row of each element, from where each row starts."""
    if is_known(pointers):
        return np.repeat(np.arange(pointers.size - 1, dtype=pointers.dtype), np.diff(pointers))
    starts = zeros((count + 1,), pointers.dtype).at[pointers[1:]].add(1)
    return np.cumsum(starts[:count], dtype=pointers.dtype)


def _in_even_rows(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The elements in each place of each row, with -1 for none; and those that are left over."""
    lengths, order = np.bincount(rows, minlength=count), np.argsort(rows, kind="stable")
    width = int(np.quantile(lengths, 1 - _SHARE_OF_FULL_ROWS, method="higher")) if count else 0
    places = np.arange(rows.size) - (np.cumsum(lengths) - lengths)[rows[order]]
    table, fits = np.full((count, width), -1), places < width
    table[rows[order[fits]], places[fits]] = order[fits]
    return table, order[~fits]


def _product(data: Any, rows: Any, columns: Any, count: int, x: Any) -> Any:
    dtype, spread = result_type(data, x), (..., *(None,) * (x.ndim - 1))
    total = zeros((count, *x.shape[1:]), dtype)
    if is_known((rows, columns)):
        table, rest = _in_even_rows(rows, count)
        if table.size:
            reads = as_array(np.where(table < 0, -1, columns[table]).astype(columns.dtype))
            terms = as_array(data[table])[spread] * x[reads]
            total = np.sum(where((reads >= 0)[spread], terms, False), 1, dtype)
        data, rows, columns = data[rest], rows[rest], columns[rest]
    return total.at[rows].add(as_array(data)[spread] * x[columns])


class Sparse:
    __array_ufunc__ = None
    ndim = 2

    def __init__(self, structure: Structure, arrays: dict[str, Any]) -> None:
        vars(self).update(_structure=structure, _arrays=arrays, shape=structure.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The class in the plain function, so that isinstance takes the same branch."""
        return self._structure.kind(self._structure.format)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _FIELDS.get(self._structure.format, ()):
            return self._arrays[name]
        if name in ("dtype", "format"):
            return getattr(self._structure if name == "format" else self._arrays["data"], name)
        raise refusals.unsupported(f"the attribute {name} of a sparse matrix")

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not getattr(self, name):  # `A.data *= 2` stores the array that it wrote.
            raise refusals.unsupported(f"an assignment to {name} of a sparse matrix: write [...] =")

    def _triples(self) -> tuple[Any, Any, Any]:
        data, first, second = self._arrays.values()
        if self._structure.format == "coo":
            return data, first, second
        major = owners(second, data.shape[0])
        return (data, first, major) if self._structure.format == "csc" else (data, major, first)

    def _with_data(self, data: Any) -> "Sparse":
        return Sparse(self._structure, {**self._arrays, "data": data})

    def transpose(self) -> "Sparse":
        (data, first, second), stored_as = self._arrays.values(), self._structure.stored_as
        arrays = (data, second, first) if stored_as == "coo" else (data, first, second)
        structure = self._structure._replace(format=_TRANSPOSED[stored_as], shape=self.shape[::-1])
        return Sparse(structure, dict(zip(self._arrays, arrays, strict=True)))

    T = property(transpose)

    def __matmul__(self, other: Any) -> Any:
        if _foreign.is_sparse(other):
            raise refusals.unsupported("a product of two sparse matrices: write A @ (B @ x)")
        x = as_array(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"a sparse matrix of shape {self.shape} cannot multiply {x!r}")
        return _product(*self._triples(), self.shape[0], x)

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ (other if _foreign.is_sparse(other) else as_array(other).T)).T

    def dot(self, other: Any) -> Any:
        return self @ other if _has_axes(other) else self * other

    def _times(self, other: Any, product: Function) -> Any:
        if not _has_axes(other):
            return self._with_data(current().array(self._arrays["data"]) * other)
        if self._structure.family == "array":
            raise refusals.unsupported("an elementwise product with a sparse array")
        return product(other)

    def __mul__(self, other: Any) -> Any:
        return self._times(other, self.__matmul__)

    def __rmul__(self, other: Any) -> Any:
        return self._times(other, self.__rmatmul__)

    def __truediv__(self, other: Any) -> Any:
        if _has_axes(other):
            raise refusals.unsupported("a sparse matrix divided by an array")
        data = as_array(self._arrays["data"], result_type(self.dtype, np.float64))
        return self._with_data(data * (1 / other))

    def __neg__(self) -> "Sparse":
        return self._with_data(-self._arrays["data"])

    def toarray(self) -> Any:
        data, rows, columns = self._triples()
        return zeros(self.shape, self.dtype).at[rows, columns].add(data)

    def diagonal(self, k: int = 0) -> Any:
        data, rows, columns = self._triples()
        length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        places = where(columns - rows == k, np.minimum(rows, columns), length)
        return zeros((length + 1,), self.dtype).at[places].add(data)[:length]

    def sum(self, axis: Any = None) -> Any:
        data, *positions = self._triples()
        total = call("sum", data)
        if axis is None:
            return total
        if self._structure.family == "matrix":
            raise refusals.unsupported("a sum that gives an np.matrix: use csr_array")
        kept = 1 - normalize_axis_index(axis, 2)
        return zeros((self.shape[kept],), total.dtype).at[positions[kept]].add(data)

    def _refuse(self, *others: Any) -> Any:
        raise refusals.unsupported("this operation on a sparse matrix: write it with products")

    __add__ = __radd__ = __sub__ = __rsub__ = __eq__ = __ne__ = _refuse
    __getitem__ = __bool__ = __array__ = __imul__ = __itruediv__ = _refuse


def _has_axes(item: Any) -> bool:
    return _foreign.is_sparse(item) or np.ndim(item) > 0


def product_by_rows(left: Sparse, right: Sparse) -> tuple[Any, Any, Any]:
    """The three arrays of a product as CSR, with no zeros. Their length depends on the data."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"sparse matrices of shapes {left.shape} and {right.shape} do not fit")
    (a, rows, inner), (b, starts, columns) = (map(as_array, m._triples()) for m in (left, right))
    if 0 in (left._arrays["data"].shape[0], right._arrays["data"].shape[0]):
        none = zeros((0,), np.int64)
        return as_array(none, result_type(a, b)), none, zeros((left.shape[0] + 1,), np.int64)
    lengths = zeros((right.shape[0],), np.int64).at[starts].add(1)
    counts = lengths[inner]
    # Each element of `left` meets each in one row of `right`.
    own = np.repeat(arange(counts.shape[0]), counts)
    shifts = (np.cumsum(lengths) - lengths)[inner] - (np.cumsum(counts) - counts)
    other = np.argsort(starts)[arange(own.shape[0]) + shifts[own]]
    width = max(right.shape[1], 1)
    places, which = np.unique(as_array(rows, np.int64)[own] * width + columns[other], False, True)
    sums = zeros(places.shape, result_type(a, b)).at[which].add(a[own] * b[other])
    (kept,) = np.nonzero(sums)
    pointers = np.searchsorted(places[kept], arange(left.shape[0] + 1) * width)
    return sums[kept], places[kept] % width, pointers
