"""Derivatives, vmap, loops and branches, as in JAX. Outside a trace, each compiles itself."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kiln import _native
from kiln._imperative.calls import callee
from kiln._jit.eager import eager
from kiln._jit.function import internal_jit
from kiln._tracing import control, gradients, mapping
from kiln._tracing.refusals import TracingError
from kiln._tracing.trace import active, call
from kiln._trees import Tree, flatten, unflatten

Function = Callable[..., Any]


def _anywhere(function: Function, original: Function, argnums: int | Sequence[int]) -> Function:
    functools.update_wrapper(function, original, updated=())
    jitted = internal_jit(function, differentiated=_positions(argnums))

    @functools.wraps(original, updated=())
    def transformed(*args: Any, **keywords: Any) -> Any:
        return (function if active() else jitted)(*args, **keywords)

    return transformed


def _positions(argnums: int | Sequence[int]) -> list[int]:
    return [argnums] if isinstance(argnums, int) else list(argnums)


def value_and_grad(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """A function that gives the scalar result of `fun`, and its gradient for those arguments."""

    def both(*args: Any, **keywords: Any) -> tuple[Any, Tree]:
        value, trees = gradients.differentiate(
            callee(fun), _positions(argnums), has_aux, args, keywords
        )
        return value, trees[0] if isinstance(argnums, int) else trees

    return _anywhere(both, fun, argnums)


def grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `fun`; with has_aux, the pair (gradient, aux)."""
    both = value_and_grad(fun, argnums, has_aux)

    def gradient(*args: Any, **keywords: Any) -> Tree:
        value, trees = both(*args, **keywords)
        return (trees, value[1]) if has_aux else trees

    return _anywhere(gradient, fun, argnums)


def _jacobian(
    fun: Function, argnums: int | Sequence[int], has_aux: bool, forward: bool
) -> Function:
    chosen = argnums if isinstance(argnums, int) else list(argnums)

    def jacobian(*args: Any, **keywords: Any) -> Tree:
        return gradients.jacobian(callee(fun), chosen, has_aux, forward, args, keywords)

    return _anywhere(jacobian, fun, argnums)


def jacfwd(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the Jacobian of `fun`, at a cost that grows with the arguments."""
    return _jacobian(fun, argnums, has_aux, forward=True)


def jacrev(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the Jacobian of `fun`, at a cost that grows with the results."""
    return _jacobian(fun, argnums, has_aux, forward=False)


def hessian(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the second derivatives of `fun`."""
    return jacfwd(jacrev(fun, argnums, has_aux), argnums, has_aux)


def jvp(
    fun: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> Any:
    """`fun(*primals)`, and its derivative in the direction of `tangents`; with has_aux, aux too."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("kiln.jvp takes tuples of primals and tangents, as in jvp(f, (x,), (v,))")

    def forward(primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> Any:
        return gradients.jvp(callee(fun), primals, tangents, has_aux)

    return (forward if active() else internal_jit(forward))(tuple(primals), tuple(tangents))


def vjp(fun: Function, *primals: Tree, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function from its cotangent to theirs; with has_aux, aux too."""
    if active():
        return gradients.vjp(callee(fun), primals, has_aux)
    kept = _copied(primals)

    def forward(*primals: Tree) -> Any:
        return gradients.vjp(callee(fun), primals, has_aux)[::2]

    def backward(cotangent: Tree, primals: tuple[Tree, ...]) -> Tree:
        return gradients.vjp(callee(fun), primals, has_aux)[1](cotangent)

    compiled, jitted_backward = internal_jit(forward), internal_jit(backward)
    watch = compiled._watch(*primals)
    result, *aux = compiled(*primals)

    def pullback(cotangent: Tree) -> Tree:
        # This runs `fun` again.
        if not watch.is_unchanged():
            raise TracingError(
                "what the function of kiln.vjp reads has changed, or is changed by it: pass that "
                "as an argument, or call vjp and its pullback inside one jitted function"
            )
        return (backward if active() else jitted_backward)(cotangent, _copied(kept))

    return (result, pullback, *aux)


def vmap(fun: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """A function that calls `fun` for each position along an axis, and stacks the results.

    The axes may be trees like the arguments and the results. None is for what all calls share.
    """

    def mapped(*args: Any, **keywords: Any) -> Tree:
        return mapping.vmap(callee(fun), in_axes, out_axes, args, keywords)

    return _anywhere(mapped, fun, ())


def checkpoint(fun: Function) -> Function:
    """`fun`, but a gradient computes its intermediate values again in place of keeping them."""

    @functools.wraps(fun, updated=())
    def recomputed(*args: Any, **keywords: Any) -> Tree:
        run = functools.partial(callee(fun), *args, **keywords)
        return gradients.checkpoint(run) if active() else run()

    return recomputed


def stop_gradient(x: Tree) -> Tree:
    """`x`, held constant by gradients."""
    return _native.map_leaves(lambda leaf: eager(call, ("stop_gradient",), leaf), x)


def _run(traced: Function, plain: Function, *args: Any) -> Any:
    if active():
        return traced(*args)
    return plain(*args) if _native.is_jit_disabled() else internal_jit(traced)(*args)


def _copied(tree: Tree) -> Tree:
    def copy(leaf: Any) -> Any:
        return np.array(leaf) if type(leaf) is list else leaf.copy() if np.ndim(leaf) else leaf

    leaves, skeleton = flatten(tree)
    return unflatten(skeleton, map(copy, leaves))


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Runs `carry, y = f(carry, x)` on each row of `xs`; gives the last carry and the ys."""

    def traced(init: Tree, xs: Tree) -> Any:
        return control.scan(callee(f), init, xs, length, reverse)

    def plain(carry: Tree, xs: Tree) -> Any:
        sequences, skeleton = flatten(xs)
        count = len(sequences[0]) if sequences else operator.index(length)
        if count == 0:  # Only a trace can tell the types of the ys.
            return internal_jit(traced)(carry, xs)
        rows = {}
        for i in reversed(range(count)) if reverse else range(count):
            x = unflatten(skeleton, (sequence[i] for sequence in sequences))
            carry, y = control.split_step(f(_copied(carry), _copied(x)))
            rows[i], y_skeleton = flatten(_copied(y))
        columns = zip(*(rows[i] for i in range(count)), strict=True)
        return carry, unflatten(y_skeleton, map(np.stack, columns))

    result: tuple[Tree, Tree] = _run(traced, plain, init, xs)
    return result


def while_loop(
    cond_fun: Callable[[Tree], Any], body_fun: Callable[[Tree], Tree], init_val: Tree
) -> Tree:
    """Repeats `value = body_fun(value)` while `cond_fun(value)` holds."""

    def looped(value: Tree) -> Tree:
        return control.while_loop(callee(cond_fun), callee(body_fun), value)

    def plain(value: Tree) -> Tree:
        while cond_fun(_copied(value)):
            value = body_fun(_copied(value))
        return value

    return _run(looped, plain, init_val)


def cond(
    pred: Any, true_fun: Callable[..., Tree], false_fun: Callable[..., Tree], *operands: Tree
) -> Tree:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`. Only one runs."""

    def branched(pred: Any, operands: tuple[Tree, ...]) -> Tree:
        return control.cond(pred, (callee(true_fun), callee(false_fun)), operands)

    def plain(pred: Any, operands: tuple[Tree, ...]) -> Tree:
        return (true_fun if pred else false_fun)(*operands)

    return _run(branched, plain, pred, operands)
