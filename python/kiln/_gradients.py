"""Reverse-mode gradients of functions, as in JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from kiln import _numpy
from kiln._eager import eager
from kiln._jit import jit
from kiln._native import Cell, map_leaves
from kiln._trace import active, current
from kiln._trees import Tree, flatten, unflatten

Function = Callable[..., Any]


def _check_argument(position: int, tree: Tree) -> None:
    for leaf in flatten(tree)[0]:
        if leaf.dtype.kind != "f":
            raise TypeError(
                f"cannot differentiate with respect to argument {position}, which holds "
                f"{leaf.dtype}: make it a float, such as 2.0 in place of 2"
            )


def _differentiate(
    function: Function, positions: list[int], has_aux: bool, args: Sequence[Any], keywords: Any
) -> tuple[Any, tuple[Tree, ...]]:
    trace = current()
    if any(not -len(args) <= position < len(args) for position in positions):
        raise TypeError(f"argnums is {positions}, but there are {len(args)} positional arguments")
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"argnums repeats an argument: {positions}")
    leaves, skeleton = flatten(tuple(args[position] for position in positions))
    before = dict(trace.state_updates)
    assigned: list[Cell] = []
    result_skeleton = None

    def body(fresh: list[Any]) -> Any:
        nonlocal result_skeleton
        given = list(args)
        for position, tree in zip(positions, unflatten(skeleton, trace.wrap(fresh)), strict=True):
            given[position] = tree
            _check_argument(position, tree)
        results, result_skeleton = flatten(function(*given, **keywords))
        is_pair = isinstance(result_skeleton, tuple) and len(result_skeleton) == 2
        if not (is_pair and result_skeleton[0] is ... if has_aux else result_skeleton is ...):
            wanted = (
                "a pair (scalar, aux)" if has_aux else "one scalar, or a pair with has_aux=True"
            )
            raise TypeError(f"the function to differentiate must return {wanted}")
        if (result := trace.array(results[0])).dtype.kind != "f" or result.ndim > 0:
            raise TypeError(
                "the function to differentiate must return a float scalar, but its result has the "
                f"dtype {result.dtype} and the shape {result.shape}"
            )
        # Values leave the body only as results, and so must the states' next ones.
        assigned.extend(s for s, v in trace.state_updates.items() if v is not before.get(s))
        return trace.lower(results) + [trace.state_updates[state] for state in assigned]

    results, gradients = trace.apply(trace.graph.value_and_grad, body, leaves)
    for state in reversed(assigned):
        trace.state_updates[state] = results.pop().value
    return unflatten(result_skeleton, results), unflatten(skeleton, gradients)


def _anywhere(function: Function, original: Function) -> Function:
    """Outside a jitted function, `function` is jitted itself."""
    functools.update_wrapper(function, original, updated=())
    jitted = jit(function)

    @functools.wraps(original, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        return (function if active() else jitted)(*args, **keywords)

    return call


def value_and_grad(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """A function that gives the scalar result of `fun`, and its gradient for those arguments."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def both(*args: Any, **keywords: Any) -> tuple[Any, Tree]:
        value, gradients = _differentiate(fun, positions, has_aux, args, keywords)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return _anywhere(both, fun)


def grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `fun`; with has_aux, the pair (gradient, aux)."""
    both = value_and_grad(fun, argnums, has_aux)

    def gradient(*args: Any, **keywords: Any) -> Tree:
        value, gradients = both(*args, **keywords)
        return (gradients, value[1]) if has_aux else gradients

    return _anywhere(gradient, fun)


def stop_gradient(x: Tree) -> Tree:
    """`x`, held constant by gradients."""
    return map_leaves(lambda leaf: eager(_numpy.call, ("stop_gradient",), leaf), x)
