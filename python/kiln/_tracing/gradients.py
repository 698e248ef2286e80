"""Reverse-mode gradients in a trace."""

from collections.abc import Callable, Sequence
from typing import Any

from kiln._native import Value, map_leaves
from kiln._tracing.trace import Traced, current
from kiln._tracing.ufuncs import writable
from kiln._tracing.views import Allocation
from kiln._trees import Edits, Tree, flatten, nodes, repeat_edits, unflatten

GRADIENT = "kiln.grad"  # The construct of its region.


def _check_positions(positions: list[int], count: int) -> None:
    if any(not -count <= position < count for position in positions):
        raise TypeError(f"argnums is {positions}, but there are {count} positional arguments")
    if len({position % count for position in positions}) < len(positions):
        raise ValueError(f"argnums repeats an argument: {positions}")


def _check_argument(position: int, tree: Tree) -> None:
    for leaf in flatten(tree)[0]:
        if leaf.dtype.kind != "f":
            raise TypeError(
                f"cannot differentiate with respect to argument {position}, which holds "
                f"{leaf.dtype}: make it a float, such as 2.0 in place of 2"
            )


def _objective(result: Tree, has_aux: bool) -> Any:
    skeleton = flatten(result)[1]
    is_pair = isinstance(skeleton, tuple) and len(skeleton) == 2
    if not (is_pair and skeleton[0] is ... if has_aux else skeleton is ...):
        wanted = "a pair (scalar, aux)" if has_aux else "one scalar, or a pair with has_aux=True"
        raise TypeError(f"the function to differentiate must return {wanted}")
    objective = current().array(result[0] if has_aux else result)
    if objective.dtype.kind != "f" or objective.ndim > 0:
        raise TypeError(
            "the function to differentiate must return a float scalar, but its result has the "
            f"dtype {objective.dtype} and the shape {objective.shape}"
        )
    return objective


class _Body:
    """The function on fresh values. All that it returns or changes leaves as its results."""

    def __init__(self, function: Callable[[Tree], Tree], primals: Tree, has_aux: bool) -> None:
        self._trace = current()
        self._function = function
        self._has_aux = has_aux
        self._primals = primals
        self.leaves, self.skeleton = flatten(primals)

    def __call__(self, fresh: list[Value]) -> list[Value]:
        trace, values = self._trace, []

        def take(leaf: Any) -> Any:
            if not isinstance(leaf, Traced):
                return leaf
            values.append(trace.lower(leaf))
            return ...

        with trace.memory.region(GRADIENT) as region:
            arrays = [
                trace.allocate(value, view.is_ordered) if view else trace.wrap(value)
                for value, view in zip(fresh, map(_storage, self.leaves), strict=True)
            ]
            primals = unflatten(self.skeleton, arrays)
            edits = Edits(primals)
            result = self._function(primals)
            objective = _objective(result, self._has_aux)
            result = (objective, result[1]) if self._has_aux else objective
            pairs = enumerate(zip(arrays, fresh, strict=True))
            written = {i: array for i, (array, value) in pairs if array.value is not value}
            self._leaving = map_leaves(take, (result, written, edits.found()))
        self._outer: list[Allocation] = list(region.results)
        return [*values, *region.results.values()]

    def finish(self, results: list[Any]) -> Tree:
        """Repeats the function's changes outside it, and gives its result."""
        for allocation in reversed(self._outer):
            self._trace.memory.assign(allocation, results.pop().value)
        result, written, edits = unflatten(self._leaving, results)
        for position, array in written.items():
            if not isinstance(self.leaves[position], list):
                writable(self.leaves[position])[...] = array
        if edits:
            repeat_edits(edits, nodes(self._primals))
        return result


def _storage(leaf: Any) -> Any:
    return None if type(leaf) in (int, float) else current().array(leaf).storage


def differentiate(
    function: Callable[..., Any],
    positions: list[int],
    has_aux: bool,
    args: Sequence[Any],
    keywords: dict[str, Any],
) -> tuple[Tree, tuple[Tree, ...]]:
    """The function's result, and the gradient for each of those positions."""
    trace = current()
    _check_positions(positions, len(args))

    def of_primals(primals: tuple[Tree, ...]) -> Tree:
        given = list(args)
        for position, tree in zip(positions, primals, strict=True):
            _check_argument(position, tree)
            given[position] = tree
        return function(*given, **keywords)

    body = _Body(of_primals, tuple(args[position] for position in positions), has_aux)
    results, gradients = trace.apply(trace.graph.value_and_grad, body, tuple(body.leaves))
    return body.finish(results), unflatten(body.skeleton, gradients)
