"""One draw of one chain, for tracing: multinomial NUTS with the generalised U-turn test.

The tree is built leaf by leaf. The leaves are counted in binary, so a leaf completes a subtree for
each 1 at the end of its number. A subtree that waits for its sibling keeps only what the test
needs, in the row of a stack for its depth. The whole trajectory waits there too, as the sibling of
the subtree that doubles it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kiln
from kiln.sampler.metric import Metric

DIVERGENT_ERROR = 1000.0  # In the energy.
_LARGEST_LOG_WEIGHT = 600.0  # The weights of any tree then have a finite sum.

type Density = Callable[[Any], tuple[Any, Any]]  # From a position to a log-density and gradient.


class Point(NamedTuple):
    position: Any
    log_density: Any
    gradient: Any


class Statistics(NamedTuple):
    """By ArviZ's names."""

    lp: Any
    energy: Any
    energy_error: Any
    max_energy_error: Any
    acceptance_rate: Any
    step_size: Any
    n_steps: Any
    tree_depth: Any
    index_in_trajectory: Any
    diverging: Any
    reached_max_treedepth: Any


class _End(NamedTuple):
    position: Any
    momentum: Any
    force: Any
    number: Any  # Of steps from the start, and negative before it.


class _Choice(NamedTuple):
    """A point drawn from some leaves in proportion to their weights, and the sum of those."""

    point: Point
    error: Any
    number: Any
    weight: Any


class _Growth(NamedTuple):
    end: _End  # The one that grows.
    stack: Any  # [depth, 3, size]: a subtree's first momentum, its last, and the sum of all.
    leaves: Any
    acceptance: Any  # Summed over the steps.
    worst_error: Any
    has_diverged: Any
    turn: Any  # The depth of the two subtrees that together made a U-turn, or -1.


class _Tree(NamedTuple):
    growth: _Growth
    other_end: _End
    choice: _Choice
    depth: Any
    direction: Any


def new_stack(size: int, most_depth: int) -> Any:
    return np.zeros((most_depth + 1, 3, size))


def _either(condition: Any, first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return type(first)(*(_either(condition, *pair) for pair in zip(first, second, strict=True)))
    return np.where(condition, first, second)


def _uniform(bits: Any) -> Any:
    """From all but the lowest bits of a key."""
    return (bits >> np.uint64(11)).astype(np.int64) * 2.0**-53


def _merged(stack: Any, momentum: Any, leaf: Any, flipped: Any) -> tuple[Any, Any]:
    """The stack with one more leaf, and where that made a U-turn. The trajectory, which waits at
    the depth `flipped` if any, has changed its direction."""

    def row(depth: Any) -> Any:
        return np.clip(depth, 0, len(stack) - 1)

    def merge(subtree: tuple[Any, ...]) -> tuple[Any, ...]:
        depth, first, total, _ = subtree
        waiting = stack[row(depth)]
        far, near = _either(depth == flipped, waiting[1::-1], waiting[:2])
        # Besides the whole, each half with one leaf of the other: their sums may hide a turn.
        spans = [
            (waiting[2] + total, far, momentum),
            (waiting[2] + first, far, first),
            (near + total, near, momentum),
        ]
        has_turned = False
        for span, start, end in spans:
            has_turned = has_turned | (np.sum(span * start) <= 0) | (np.sum(span * end) <= 0)
        return depth + 1, far, spans[0][0], has_turned

    depth, first, total, has_turned = kiln.while_loop(
        lambda subtree: ((leaf >> subtree[0]) & 1 == 1) & ~subtree[3],
        merge,
        (np.int64(0), momentum, momentum, np.False_),
    )
    part = np.arange(3)[:, None]
    waiting = np.where(part == 0, first, np.where(part == 1, momentum, total))
    return stack.at[row(depth)].set(waiting), np.where(has_turned, depth - 1, -1)


def _takes_leaf(uniform: Any, weight: Any, subtree_weight: Any) -> Any:
    return uniform * subtree_weight < weight


def _takes_subtree(uniform: Any, weight: Any, earlier_weight: Any) -> Any:
    """This favours the new half, and so a draw far from the last."""
    return uniform * earlier_weight < weight


def draw(
    density: Density, metric: Metric, start: Point, stack: Any, step: Any, most_depth: Any, key: Any
) -> tuple[Point, Any, Statistics]:
    """The next point, the stack, whose contents mean nothing between draws, and statistics."""
    momentum = kiln.random.normal(key, start.position.shape)
    energy = np.sum(momentum * momentum) / 2 - start.log_density

    def grows(growth: _Growth) -> Any:
        return (growth.turn < 0) & ~growth.has_diverged

    def with_leaf(growth: _Growth, choice: _Choice, direction: Any, flipped: Any) -> Any:
        end, signed = growth.end, direction * step
        midway = end.momentum + signed / 2 * end.force
        position = end.position + signed * metric.velocity(midway)
        point = Point(position, *density(position))
        force = metric.force(point.gradient)
        end = _End(position, midway + signed / 2 * force, force, end.number + direction)
        error = np.sum(end.momentum * end.momentum) / 2 - point.log_density - energy
        error = np.where(np.isfinite(error), error, np.inf)
        weight = np.exp(np.minimum(-error, _LARGEST_LOG_WEIGHT))
        total = choice.weight + weight
        is_taken = _takes_leaf(_uniform(kiln.random.fold_in(key, growth.leaves)), weight, total)
        choice = _either(is_taken, _Choice(point, error, end.number, total), choice)
        stack, turn = _merged(growth.stack, end.momentum, growth.leaves, flipped)
        worst = np.where(abs(error) > abs(growth.worst_error), error, growth.worst_error)
        acceptance = growth.acceptance + np.minimum(weight, 1)
        growth = _Growth(
            end, stack, growth.leaves + 1, acceptance, worst, error > DIVERGENT_ERROR, turn
        )
        return growth, choice._replace(weight=total)

    def doubled(tree: _Tree) -> _Tree:
        bits = kiln.random.fold_in(key, ~tree.depth)
        flips = bits & np.uint64(1) == 1
        end, other_end = (
            _either(flips, *pair)
            for pair in ((tree.other_end, tree.growth.end), (tree.growth.end, tree.other_end))
        )
        direction = np.where(flips, -tree.direction, tree.direction)
        growth, new = kiln.while_loop(
            lambda now: grows(now[0]) & (now[0].leaves < 2 << tree.depth),
            lambda now: with_leaf(now[0], now[1], direction, np.where(flips, tree.depth, -1)),
            (tree.growth._replace(end=end), tree.choice._replace(weight=np.float64(0))),
        )
        # A turn within the new half would have ended a tree that began there, so it cannot count.
        counts = ~growth.has_diverged & ((growth.turn < 0) | (growth.turn == tree.depth))
        is_taken = counts & _takes_subtree(_uniform(bits), new.weight, tree.choice.weight)
        choice = _either(is_taken, new, tree.choice)
        choice = choice._replace(weight=tree.choice.weight + new.weight)
        return _Tree(growth, other_end, choice, tree.depth + 1, direction)

    zero, none, one = np.int64(0), np.float64(0), np.int64(1)
    end = _End(start.position, momentum, metric.force(start.gradient), zero)
    growth = _Growth(end, stack.at[0].set(momentum), one, none, none, np.False_, -one)
    growth, _, choice, depth, _ = kiln.while_loop(
        lambda tree: grows(tree.growth) & (tree.depth < most_depth),
        doubled,
        _Tree(growth, end, _Choice(start, none, zero, none + 1), zero, one),
    )
    statistics = Statistics(
        lp=choice.point.log_density,
        energy=energy + choice.error,
        energy_error=choice.error,
        max_energy_error=growth.worst_error,
        acceptance_rate=growth.acceptance / (growth.leaves - 1),
        step_size=step,
        n_steps=growth.leaves - 1,
        tree_depth=depth,
        index_in_trajectory=choice.number,
        diverging=growth.has_diverged,
        reached_max_treedepth=grows(growth),
    )
    return choice.point, growth.stack, statistics
