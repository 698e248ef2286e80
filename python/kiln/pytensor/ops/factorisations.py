"""The factorisations and matrix functions that Kiln's library has, and Sylvester's equation."""

from typing import Any

import numpy as np
from pytensor.tensor.linalg import products
from pytensor.tensor.linalg.decomposition.eigen import Eig, Eigh, Eigvalsh
from pytensor.tensor.linalg.decomposition.lu import LU, LUFactor, PivotToPermutations
from pytensor.tensor.linalg.decomposition.qr import QR
from pytensor.tensor.linalg.decomposition.schur import QZ, Schur
from pytensor.tensor.linalg.decomposition.svd import SVD
from pytensor.tensor.linalg.inverse import MatrixPinv, TensorInv
from pytensor.tensor.linalg.solvers.linear_control import TRSYL, SolveSylvester
from pytensor.tensor.linalg.solvers.lstsq import Lstsq, TensorSolve
from pytensor.tensor.linalg.solvers.tridiagonal import LUFactorTridiagonal, SolveLUFactorTridiagonal

from kiln._library.common import where
from kiln._library.matrices import elimination, qr, schur, sylvester, tridiagonal
from kiln._library.table import form_named
from kiln.pytensor.builder import (
    RULES,
    Builder,
    Node,
    Rule,
    Term,
    always,
    is_complex,
    is_whole,
    translates,
)
from kiln.pytensor.guest import listed, traced


def _rule(function: Any, options: str = "", batched: bool = True, **traits: Any) -> Rule:
    """`options` are the op's attributes that the function takes as keywords."""

    def translate(b: Builder, node: Node, *terms: Term) -> Term:
        keywords = {name: getattr(node.op, name) for name in options.split()}
        dtypes = [v.type.dtype for v in node.inputs if not is_whole(v)]
        dtype = np.result_type(np.float32, np.zeros((), node.outputs[0].type.dtype).real, *dtypes)
        results = traced(b, function, *terms, dtype=dtype, **keywords)
        # As PyTensor 3.3.5 does the vectors of `eigh`. A cast would drop their imaginary parts.
        for variable, result in zip(node.outputs, listed(results), strict=True):
            if np.dtype(result.dtype).kind == "c" and not is_complex(variable):
                raise NotImplementedError("PyTensor declares a complex result to be real")
        return results

    return Rule(translate, batched=batched, **traits)


def _eigenvalues(*matrices: Any, lower: bool) -> Any:
    return form_named("scipy.linalg.eigh")(*matrices, lower=lower, eigvals_only=True)


def _lu_factors(a: Any) -> Any:
    """PyTensor gives NaN for a singular matrix."""
    packed, exchanges = elimination.lu(a)
    is_singular = np.any(np.diagonal(packed, 0, -2, -1) == 0, -1)
    return where(is_singular[..., None, None], np.nan, packed), exchanges


def _qr(a: Any, mode: str, pivoting: bool) -> Any:
    order = [qr.column_order(a)] if pivoting else []
    found = form_named("scipy.linalg.qr")(a[:, order[0]] if pivoting else a, mode=mode)
    return *((*found[0], found[1]) if mode == "raw" else found), *order


def _schur(a: Any, output: str, sort: str | None) -> Any:
    return schur.of_matrix(schur.in_form(a, output), sort)[:2]


def _qz(a: Any, b: Any, complex_output: bool, sort: str | None, return_eigenvalues: bool) -> Any:
    found = form_named("scipy.linalg.ordqz")(a, b, sort, "complex" if complex_output else "real")
    return found if return_eigenvalues else (*found[:2], *found[4:])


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
        Schur: _rule(_schur, "output sort"),
        QZ: _rule(_qz, "complex_output sort return_eigenvalues"),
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
