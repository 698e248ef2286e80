"""vmap in a trace."""

import operator
from collections.abc import Callable, Sequence

from kiln._native import Value
from kiln._tracing import refusals
from kiln._tracing.trace import current
from kiln._tracing.ufuncs import writable
from kiln._trees import Edits, Tree, flatten, opened, unflatten

_CONSTRUCT = "kiln.vmap"


def _axes_of(axes: Tree, skeleton: Tree, name: str) -> list[int | None]:
    """An axis for each leaf. A number or None stands for all the leaves below it."""
    given, wanted = opened(axes), opened(skeleton)
    if given is None:
        if axes is not None and not hasattr(axes, "__index__"):
            raise TypeError(f"{name} holds integers and None, not {axes!r}")
        return [None if axes is None else operator.index(axes)] * len(flatten(skeleton)[0])
    parts = None
    if isinstance(axes, tuple | list) and isinstance(skeleton, tuple | list):
        parts = list(zip(axes, skeleton, strict=True)) if len(axes) == len(skeleton) else None
    elif wanted and given[1].keys() == wanted[1].keys():
        parts = [(given[1][key], child) for key, child in wanted[1].items()]
    if parts is None:
        shown = repr(skeleton).replace("Ellipsis", "array")
        raise ValueError(f"{name} has {axes!r} for {shown}, which has another structure")
    return [axis for part in parts for axis in _axes_of(*part, name)]


def vmap(
    function: Callable[..., Tree],
    in_axes: Tree,
    out_axes: Tree,
    args: Sequence[Tree],
    keywords: dict[str, Tree],
) -> Tree:
    trace = current()
    leaves, skeleton = flatten((tuple(args), keywords))
    axes = _axes_of(in_axes, skeleton[0], "in_axes") + _axes_of(0, skeleton[1], "in_axes")
    mapped = [position for position, axis in enumerate(axes) if axis is not None]
    result_skeleton: Tree = None
    result_axes: list[int | None] = []
    written: list[int] = []

    def body(fresh: list[Value]) -> list[Value]:
        nonlocal result_skeleton
        draws = trace.surroundings.draws()
        with trace.memory.region(_CONSTRUCT) as region:
            rows = dict(zip(mapped, trace.wrap(fresh), strict=True))
            tree = unflatten(skeleton, (rows.get(i, leaf) for i, leaf in enumerate(leaves)))
            edits = Edits(tree)
            results, result_skeleton = flatten(function(*tree[0], **tree[1]))
            written.extend(i for i, v in zip(mapped, fresh, strict=True) if rows[i].value is not v)
            values = [trace.array(x).value for x in (*results, *(rows[i] for i in written))]
            values = trace.tie_effects(region, values)
        if region.written or edits.found():
            raise refusals.TracingError(refusals.SHARED_WRITE)
        if trace.surroundings.draws() != draws:
            raise refusals.TracingError(refusals.DRAW_IN_LOOP.format(_CONSTRUCT))
        result_axes.extend(_axes_of(out_axes, result_skeleton, "out_axes"))
        result_axes.extend(axes[i] for i in written)
        return values

    arrays = tuple(trace.array(leaves[i]) for i in mapped)
    given_axes = [axes[i] for i in mapped]
    results = trace.apply(trace.graph.vmap, body, arrays, given_axes, result_axes.__getitem__)
    for position in reversed(written):
        rows = results.pop()
        if not isinstance(leaves[position], list):
            writable(leaves[position])[...] = rows
    return unflatten(result_skeleton, results)
