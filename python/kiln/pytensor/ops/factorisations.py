"""The factorisations and matrix functions that Kiln's library has, and Sylvester's equation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor.linalg import products
from pytensor.tensor.linalg.decomposition.eigen import Eig, Eigh, Eigvalsh
from pytensor.tensor.linalg.decomposition.lu import LU, LUFactor, PivotToPermutations
from pytensor.tensor.linalg.decomposition.qr import QR
from pytensor.tensor.linalg.decomposition.schur import Schur
from pytensor.tensor.linalg.decomposition.svd import SVD
from pytensor.tensor.linalg.inverse import MatrixPinv, TensorInv
from pytensor.tensor.linalg.solvers.linear_control import TRSYL, SolveSylvester
from pytensor.tensor.linalg.solvers.lstsq import Lstsq, TensorSolve
from pytensor.tensor.linalg.solvers.tridiagonal import LUFactorTridiagonal, SolveLUFactorTridiagonal

from kiln._library.common import where
from kiln._library.matrices import elimination, qr, sylvester, tridiagonal
from kiln._library.table import row_named
from kiln.pytensor.builder import RULES, Builder, Node, Rule, Term, always, is_whole, translates
from kiln.pytensor.guest import traced


def _rule(function: Any, options: str = "", batched: bool = True, **traits: Any) -> Rule:
    """`options` are the op's attributes that the function takes as keywords."""

    def translate(b: Builder, node: Node, *terms: Term) -> Term:
        keywords = {name: getattr(node.op, name) for name in options.split()}
        dtypes = [v.type.dtype for v in node.inputs if not is_whole(v)]
        dtype = np.result_type(np.float32, np.zeros((), node.outputs[0].type.dtype).real, *dtypes)
        return traced(b, function, *terms, dtype=dtype, **keywords)

    return Rule(translate, batched=batched, **traits)


def _form(name: str) -> Callable[..., Any]:
    row = row_named(name)
    assert row is not None, name
    return row.form


def _eigenvalues(*matrices: Any, lower: bool) -> Any:
    return _form("scipy.linalg.eigh")(*matrices, lower=lower, eigvals_only=True)


def _lu_factors(a: Any) -> Any:
    """PyTensor gives NaN for a singular matrix."""
    packed, exchanges = elimination.lu(a)
    is_singular = np.any(np.diagonal(packed, 0, -2, -1) == 0, -1)
    return where(is_singular[..., None, None], np.nan, packed), exchanges


def _qr(a: Any, mode: str, pivoting: bool) -> Any:
    order = [qr.column_order(a)] if pivoting else []
    found = _form("scipy.linalg.qr")(a[:, order[0]] if pivoting else a, mode=mode)
    return *((*found[0], found[1]) if mode == "raw" else found), *order


RULES.update(
    {
        Eig: _rule("scipy.linalg.eig"),
        Eigh: _rule("scipy.linalg.eigh", "lower", batched=False),
        Eigvalsh: _rule(_eigenvalues, "lower", batched=False),
        SVD: _rule("numpy.linalg.svd", "full_matrices compute_uv"),
        QR: _rule(_qr, "mode pivoting", batched=False),
        LU: _rule("scipy.linalg.lu", "permute_l p_indices"),
        LUFactor: _rule(_lu_factors),
        LUFactorTridiagonal: _rule(tridiagonal.factor, batched=False),
        SolveLUFactorTridiagonal: _rule(tridiagonal.solve, "transposed", batched=False),
        Schur: _rule("scipy.linalg.schur", "output", accepts=lambda op: op.sort is None),
        MatrixPinv: _rule("numpy.linalg.pinv", "hermitian"),
        TensorInv: _rule("numpy.linalg.tensorinv", "ind", batched=False),
        TensorSolve: _rule("numpy.linalg.tensorsolve", "axes", batched=False),
        Lstsq: _rule("numpy.linalg.lstsq", batched=False, declines=always),
        products.Expm: _rule("scipy.linalg.expm"),
        TRSYL: _rule(sylvester.solve_triangular, batched=False),
        SolveSylvester: _rule(sylvester.solve, batched=False),
    }
)
if hasattr(products, "Sqrtm"):  # From PyTensor 3.4.
    RULES[products.Sqrtm] = _rule("scipy.linalg.sqrtm", batched=False, declines=always)


@translates(PivotToPermutations, batched=True)
def _permutation(b: Builder, node: Node, exchanges: Term) -> Term:
    order = traced(b, elimination.row_order, exchanges, count=b.number(b.shape(exchanges)[-1]))
    return order if node.op.inverse else b.call("argsort", order)
