"""Nested tuples, named tuples, lists and dicts of arrays. A list of numbers is itself an array."""

from collections.abc import Hashable, Iterable
from typing import Any

from kiln._native import Cell, map_leaves

Tree = Any


def as_tuple(sizes: Any) -> tuple[Any, ...]:
    """One size stands for a shape of one axis."""
    return tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)


def flatten(tree: Tree) -> tuple[list[Any], Tree]:
    """The leaves, and a skeleton that has `...` in their places. States stay in the skeleton."""
    leaves = []

    def take(leaf: Any) -> Any:
        if isinstance(leaf, Cell):
            return leaf
        leaves.append(leaf)
        return ...

    return leaves, map_leaves(take, tree)


def unflatten(skeleton: Tree, leaves: Iterable[Any]) -> Tree:
    remaining = iter(leaves)
    return map_leaves(lambda leaf: next(remaining) if leaf is ... else leaf, skeleton)


def flatten_like(skeleton: Tree, tree: Tree, rule: str) -> list[Any]:
    """The leaves of a tree that must fit a skeleton, in that one's order."""
    if skeleton is ... and not isinstance(tree, tuple | dict | None):
        return [tree]
    if isinstance(skeleton, dict) and isinstance(tree, dict) and skeleton.keys() == tree.keys():
        pairs = [(skeleton[key], tree[key]) for key in skeleton]
    elif (
        isinstance(skeleton, tuple | list)
        and isinstance(tree, tuple | list)
        and len(skeleton) == len(tree)
    ):
        pairs = list(zip(skeleton, tree, strict=True))
    elif skeleton is tree:
        pairs = []
    else:
        wanted, found = (repr(s).replace("Ellipsis", "array") for s in (skeleton, flatten(tree)[1]))
        raise TypeError(f"{rule}: expected {wanted}, but got {found}")
    return [leaf for pair in pairs for leaf in flatten_like(*pair, rule)]


def frozen(skeleton: Tree) -> Hashable:
    if isinstance(skeleton, dict):
        return (dict, *((key, frozen(item)) for key, item in skeleton.items()))
    if isinstance(skeleton, tuple | list):
        return (type(skeleton), *map(frozen, skeleton))
    leaf: Hashable = skeleton
    return leaf
