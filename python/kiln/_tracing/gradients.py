"""Derivatives and checkpoints in a trace."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kiln._dtypes import is_float, is_inexact
from kiln._native import Value, map_leaves
from kiln._tracing import refusals
from kiln._tracing.trace import Traced, current
from kiln._tracing.ufuncs import writable
from kiln._tracing.views import Allocation
from kiln._trees import Edits, Tree, flatten, flatten_like, nodes, repeat_edits, unflatten

GRADIENT = "kiln.grad"  # The construct of its region.
Function = Callable[..., Any]
# From a function's result: what to differentiate, and the rest.
Split = Callable[[Tree], tuple[Tree, Tree]]


def _check_positions(positions: list[int], count: int) -> None:
    if any(not -count <= position < count for position in positions):
        raise TypeError(f"argnums is {positions}, but there are {count} positional arguments")
    if len({position % count for position in positions}) < len(positions):
        raise ValueError(f"argnums repeats an argument: {positions}")


def _check_argument(position: int, tree: Tree) -> None:
    for leaf in flatten(tree)[0]:
        if not is_inexact(dtype := current().array(leaf).dtype):
            raise TypeError(
                f"cannot differentiate with respect to argument {position}, which holds "
                f"{dtype}: make it a float, such as 2.0 in place of 2"
            )


def _objective(result: Tree, has_aux: bool) -> tuple[Any, Tree]:
    skeleton = flatten(result)[1]
    is_pair = isinstance(skeleton, tuple) and len(skeleton) == 2
    if not (is_pair and skeleton[0] is ... if has_aux else skeleton is ...):
        wanted = "a pair (scalar, aux)" if has_aux else "one scalar, or a pair with has_aux=True"
        raise TypeError(f"the function to differentiate must return {wanted}")
    objective = current().array(result[0] if has_aux else result)
    if not is_float(objective.dtype) or objective.ndim > 0:
        raise TypeError(
            "the function to differentiate must return a float scalar, but its result has the "
            f"dtype {objective.dtype} and the shape {objective.shape}"
        )
    return objective, result[1] if has_aux else None


def _any_tree(has_aux: bool) -> Split:
    def split(result: Tree) -> tuple[Tree, Tree]:
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair (result, aux)")
        return result if has_aux else (result, None)

    return split


class _Body:
    """The function on fresh values. All that it returns or changes leaves as its results."""

    def __init__(self, function: Function, primals: tuple[Tree, ...], split: Split) -> None:
        self._trace = current()
        self._function = function
        self._split = split
        self._primals = primals
        leaves, self.skeleton = flatten(primals)
        self.leaves = tuple(leaves)

    def __call__(self, fresh: list[Value]) -> tuple[list[Value], list[Value]]:
        """The values to differentiate, and the others."""
        trace, others = self._trace, []

        def take(leaf: Any) -> Any:
            if not isinstance(leaf, Traced):
                return leaf
            others.append(trace.lower(leaf))
            return ...

        with trace.memory.region(GRADIENT) as region:
            arrays = [
                trace.allocate(value, view.is_ordered) if view else trace.wrap(value)
                for value, view in zip(fresh, map(_storage, self.leaves), strict=True)
            ]
            primals = unflatten(self.skeleton, arrays)
            edits = Edits(primals)
            result, aux = self._split(self._function(*primals))
            leaves, self.result_skeleton = flatten(result)
            values = [trace.array(leaf).value for leaf in leaves]
            pairs = enumerate(zip(arrays, fresh, strict=True))
            written = {i: array for i, (array, value) in pairs if array.value is not value}
            self._leaving = map_leaves(take, (aux, written, edits.found()))
        self._outer: list[Allocation] = list(region.results)
        self._are_weak = [False] * len(values) + [value.is_weak for value in others]
        return values, [*others, *region.results.values()]

    def joined(self, fresh: list[Value]) -> list[Value]:
        values, others = self(fresh)
        return values + others

    def finish(self, results: list[Any]) -> tuple[Tree, Tree]:
        """Repeats the function's changes outside it, and gives its result and the rest."""
        for allocation in reversed(self._outer):
            self._trace.memory.assign(allocation, results.pop().value)
        arrays = (
            self._trace.wrap(array.value.weakened()) if is_weak else array
            for array, is_weak in zip(results, self._are_weak, strict=True)
        )
        result, (aux, written, edits) = unflatten((self.result_skeleton, self._leaving), arrays)
        for position, array in written.items():
            if not isinstance(self.leaves[position], list):
                writable(self.leaves[position])[...] = array
        if edits:
            repeat_edits(edits, nodes(self._primals))
        return result, aux


def _storage(leaf: Any) -> Any:
    return None if type(leaf) in (int, float, complex) else current().array(leaf).storage


def _varying(
    function: Function,
    positions: list[int],
    split: Split,
    args: Sequence[Any],
    keywords: dict[str, Any],
) -> _Body:
    _check_positions(positions, len(args))
    for position in positions:
        _check_argument(position, args[position])

    def of_primals(*primals: Tree) -> Tree:
        given = list(args)
        for position, tree in zip(positions, primals, strict=True):
            given[position] = tree
        return function(*given, **keywords)

    return _Body(of_primals, tuple(args[position] for position in positions), split)


def differentiate(
    function: Function,
    positions: list[int],
    has_aux: bool,
    args: Sequence[Any],
    keywords: dict[str, Any],
) -> tuple[Tree, tuple[Tree, ...]]:
    """The function's result, and the gradient for each of those positions."""
    trace = current()
    body = _varying(function, positions, lambda y: _objective(y, has_aux), args, keywords)
    results, gradients = trace.apply(trace.graph.value_and_grad, body.joined, body.leaves)
    value, aux = body.finish(results)
    return (value, aux) if has_aux else value, unflatten(body.skeleton, gradients)


def jacobian(
    function: Function,
    argnums: int | list[int],
    has_aux: bool,
    is_forward: bool,
    args: Sequence[Any],
    keywords: dict[str, Any],
) -> Tree:
    trace = current()
    positions = [argnums] if isinstance(argnums, int) else argnums
    body = _varying(function, positions, _any_tree(has_aux), args, keywords)
    results, blocks = trace.apply(trace.graph.jacobian, body, body.leaves, is_forward)
    aux, remaining = body.finish(results)[1], iter(blocks)
    skeleton = body.skeleton[0] if isinstance(argnums, int) else body.skeleton
    trees = [unflatten(skeleton, remaining) for _ in flatten(body.result_skeleton)[0]]
    tree = unflatten(body.result_skeleton, trees)
    return (tree, aux) if has_aux else tree


def directions(skeleton: Tree, tree: Tree, rule: str) -> list[Any]:
    """The leaves of a tangent or cotangent. None stands for zero, in place of any part."""
    return flatten_like(skeleton, tree, rule, allows_none=True)


def jvp(function: Function, primals: Tree, tangents: Tree, has_aux: bool) -> tuple[Tree, ...]:
    trace = current()
    body = _Body(function, primals, _any_tree(has_aux))
    seeds = directions(body.skeleton, tangents, "the tangents must be like the primals")
    results, moved = trace.apply(trace.graph.jvp, body, body.leaves, tuple(seeds))
    result, aux = body.finish(results)
    return (result, unflatten(body.result_skeleton, moved), aux)[: 2 + has_aux]


def vjp(function: Function, primals: Iterable[Tree], has_aux: bool) -> tuple[Any, ...]:
    trace, args = current(), tuple(primals)
    body = _varying(function, list(range(len(args))), _any_tree(has_aux), args, {})
    results, pull_back = trace.apply(trace.graph.vjp, body, body.leaves)

    def pullback(cotangent: Tree) -> Tree:
        if current() is not trace:
            raise refusals.TracingError(refusals.LEAKED)
        seeds = directions(body.result_skeleton, cotangent, "a cotangent must be like the result")
        return unflatten(body.skeleton, trace.apply(pull_back, tuple(seeds)))

    result, aux = body.finish(results)
    return (result, pullback, aux)[: 2 + has_aux]


def checkpoint(function: Callable[[], Tree]) -> Tree:
    trace = current()
    body = _Body(function, (), lambda result: (None, result))
    return body.finish(trace.apply(trace.graph.checkpoint, body.joined))[1]
