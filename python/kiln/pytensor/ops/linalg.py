"""Products, factorisations and solves. Most of these rules allow leading axes."""

from typing import Any

import numpy as np
from pytensor.tensor.blas.batched import BatchedDot
from pytensor.tensor.blas.gemm import Dot22, Dot22Scalar, Gemm
from pytensor.tensor.blas.gemv import Gemv
from pytensor.tensor.linalg.constructors import BlockDiagonal
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.math import Dot

from kiln._library.common import where
from kiln._library.loops import over_rows
from kiln._library.matrices import tridiagonal
from kiln._library.matrices.basics import hermitian, symmetric
from kiln.pytensor.builder import Builder, Node, Term, translates
from kiln.pytensor.guest import traced

_SYMMETRIC = ("sym", "her", "pos")
_BANDS = {"diagonal": 0, "tridiagonal": 1}


def _operands(b: Builder, node: Node, *terms: Term) -> list[Any]:
    return [b.value(term, node.outputs[-1].type.dtype) for term in terms]


def _adjoint(b: Builder, matrix: Any) -> Any:
    return b.call("conj", b.call("matrix_transpose", matrix))


@translates(Dot, Dot22, batched=True)
def _dot(b: Builder, node: Node, x: Term, y: Term) -> Term:
    return b.call("matmul", *_operands(b, node, x, y))


@translates(BatchedDot)
def _batched_dot(b: Builder, node: Node, x: Term, y: Term) -> Term:
    return _dot(b, node, *b.aligned(node, [x, y], 1))


@translates(Dot22Scalar)
def _scaled_dot(b: Builder, node: Node, x: Term, y: Term, scale: Term) -> Term:
    return b.operator("*", b.value(scale), _dot(b, node, x, y))


@translates(Gemm, Gemv)
def _gemm(b: Builder, node: Node, z: Term, alpha: Term, x: Term, y: Term, beta: Term) -> Term:
    """As in BLAS, `z` is not read if its factor is zero."""
    z, beta = _operands(b, node, z, beta)
    kept = b.call("where", b.operator("==", beta, 0), 0, b.operator("*", beta, z))
    return b.operator("+", kept, _scaled_dot(b, node, x, y, alpha))


@translates(BlockDiagonal)
def _block_diagonal(b: Builder, node: Node, *terms: Term) -> Term:
    blocks = _operands(b, node, *terms)
    widths = [b.number(block.shape[1]) for block in blocks]
    margins = [((0, 0), (sum(widths[:i]), sum(widths[i + 1 :]))) for i in range(len(blocks))]
    return b.call("concatenate", [b.call("pad", *p) for p in zip(blocks, margins, strict=True)])


@translates(Cholesky, batched=True)
def _cholesky(b: Builder, node: Node, a: Term) -> Term:
    [a] = _operands(b, node, a)
    if node.op.lower:
        return b.call("cholesky", a)
    return _adjoint(b, b.call("cholesky", _adjoint(b, a)))


def _solve_factored(b: Builder, lower: Any, columns: Any) -> Any:
    half = b.call("solve_triangular", lower, columns, lower=True)
    return b.call("solve_triangular", _adjoint(b, lower), half, lower=False)


def _solve_bands(a: Any, columns: Any, width: int) -> Any:
    """In time that is linear in the rows. A singular matrix gives NaN, as any other does."""

    def of_one(a: Any, columns: Any) -> Any:
        bands = (where(abs(k) <= width, np.diagonal(a, k), 0) for k in (-1, 0, 1))
        factors = tridiagonal.factor(*bands)
        x = tridiagonal.solve(*factors, columns, transposed=False)
        return where(np.any(factors[1] == 0), np.nan, x)

    if a.shape[-1] != a.shape[-2] or a.shape[-1] != columns.shape[-2]:
        raise ValueError("the matrix must be square, with a column for each row of b")
    batch = np.broadcast_arrays(a[..., :1, :1], columns[..., :1, :1])[0].shape[:-2]
    spread = (np.broadcast_to(m, (*batch, *m.shape[-2:])) for m in (a, columns))
    return over_rows(of_one, len(batch), *spread) if a.shape[-1] else columns


def _solve_columns(b: Builder, op: Any, a: Any, columns: Any) -> Any:
    if isinstance(op, SolveTriangular):
        return b.call(
            "solve_triangular", a, columns, lower=op.lower, unit_diagonal=op.unit_diagonal
        )
    if isinstance(op, CholeskySolve):
        return _solve_factored(b, a if op.lower else _adjoint(b, a), columns)
    if op.assume_a in _BANDS:
        return traced(b, _solve_bands, a, columns, width=_BANDS[op.assume_a])
    if op.assume_a == "pos":
        return _solve_factored(b, b.call("cholesky", a if op.lower else _adjoint(b, a)), columns)
    if op.assume_a in _SYMMETRIC:
        a = traced(b, symmetric if op.assume_a == "sym" else hermitian, a, lower=op.lower)
    return b.call("solve", a, columns)


@translates(SolveTriangular, CholeskySolve, batched=True)
@translates(
    Solve, batched=True, accepts=lambda op: op.assume_a in ("gen", "banded", *_SYMMETRIC, *_BANDS)
)
def _solve(b: Builder, node: Node, a: Term, right: Term) -> Term:
    op = node.op
    a, right = _operands(b, node, a, right)
    if op.b_ndim == 2:
        return _solve_columns(b, op, a, right)
    return b.index(_solve_columns(b, op, a, b.index(right, ..., None)), ..., 0)


@translates(MatrixInverse, batched=True)
def _inverse(b: Builder, node: Node, a: Term) -> Term:
    [a] = _operands(b, node, a)
    inverse = b.call("inv", a)
    was_finite = b.call("all", b.call("isfinite", a), (-2, -1), keepdims=True)
    is_singular = b.operator("&", was_finite, b.call("isnan", inverse))
    return b.check(inverse, b.operator("~", is_singular), np.linalg.LinAlgError, "Singular matrix")


@translates(Det, SLogDet, batched=True)
def _determinant(b: Builder, node: Node, a: Term) -> Term:
    return b.call("det" if isinstance(node.op, Det) else "slogdet", *_operands(b, node, a))
