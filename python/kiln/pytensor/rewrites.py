"""Which of PyTensor's rewrites run before Kiln.

All of `canonicalize` and `stabilize` do, since accuracy depends on them. So do the later rewrites
that stabilise, or that save more than a constant factor. Those that only tidy, fuse or pick
routines are left to Kiln's passes, which take microseconds over what takes milliseconds in Python.
They run in a mode that asks for them.
"""

from collections.abc import Iterable
from functools import reduce
from operator import getitem
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import GraphRewriter, copy_stack_trace, node_rewriter
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.math import variadic_add, variadic_mul
from pytensor.tensor.rewriting.subtensor_lift import extract_diag_lift_pass

from kiln.pytensor import patches

REQUIRED = ("minimum_compile", "scan_reduce_trace_no_prealloc", "lazy_ifelse", "kiln")

# By the path to its stage, what runs only in a mode that includes it by more than a preset.
_OPTIONAL = {
    (): ("BlasOpt", "uncanonicalize", "add_mul_fusion", "elemwise_fusion"),
    ("scan_eqopt1", "all_pushout_opt"): ("scan_split_non_sequence_decomposition_and_solve",),
    ("specialize",): (
        "extract_diag_lift_pass",
        "local_abs_merge",
        "local_add_remove_zeros",
        "local_alloc_unary",
        "local_dimshuffle_lift",
        "local_mul_to_sqr",
        "local_subtensor_merge_slice",
        "local_subtensor_remove_broadcastable_index",
        "local_useless_elemwise",
        "local_useless_elemwise_comparison",
        "local_useless_slice",
        "local_useless_subtensor",
        "local_useless_switch",
        "reuse_decomposition_multiple_solves",
        "useless_symmetric_transpose",
    ),
}
# By what excludes each. A tag belongs to one stage, so a rewrite still runs in the earlier ones.
_TAGGED = {
    f"left_to_kiln_{name}" if path else name: (stage, name)
    for path, names in _OPTIONAL.items()
    for stage in [reduce(getitem, path, optdb)]
    for name in names
    if name in stage
}
# The rest are for C, or write into memory, which Kiln lays out itself.
EXCLUDED = (
    *_TAGGED,
    "cxx_only",
    "inplace",
    "local_careduce_fusion",
    "scan_reduce_trace_prealloc",
)


def asked_for(included: Iterable[str]) -> list[str]:
    """Those of `EXCLUDED` that do not hold for a mode which includes these names and tags."""
    wanted = set(included) - {"fast_run", "fast_compile", *REQUIRED}
    return [tag for tag, place in _TAGGED.items() if patches.selects(wanted, *place)]


class _LiftDiagonals(GraphRewriter):
    """PyTensor's pass walks the graph twice in each round, even if there is no diagonal."""

    def apply(self, fgraph: Any) -> None:
        if any(isinstance(node.op, ExtractDiag) for node in fgraph.apply_nodes):
            extract_diag_lift_pass.apply(fgraph)


def _operands(variable: Any, op: Any) -> Any:
    return variable.owner.inputs if variable.owner and variable.owner.op == op else []


def _log_of_scaled_exp(fgraph: Any, node: Any) -> Any:
    """log(c exp(x)) is log(c) + x, which cannot underflow. Often c is data, as an exposure is."""
    [old], factors = node.outputs, _operands(node.inputs[0], pt.mul)
    exponents = [x for factor in factors for x in _operands(factor, pt.exp)]
    rest = [factor for factor in factors if not _operands(factor, pt.exp)]
    if not exponents or not old.dtype.startswith("float"):
        return None
    terms = [x.astype(old.dtype) for x in exponents]
    terms += [pt.log(variadic_mul(*(x.astype(old.dtype) for x in rest)))] if rest else []
    return [copy_stack_trace(old, variadic_add(*terms))]


for _tag, (_stage, _name) in _TAGGED.items():
    if _tag != _name:
        _stage.add_tags(_name, _tag)
optdb["specialize"].register(
    "kiln_lift_diagonals", _LiftDiagonals(), "kiln", "shape_unsafe", use_db_name_as_tag=False
)
optdb["specialize"].register(
    "kiln_log_of_scaled_exp",
    node_rewriter([pt.log])(_log_of_scaled_exp),
    "kiln",
    use_db_name_as_tag=False,
)
