"""Nested tuples, lists, dicts and dataclasses of arrays. A list of numbers is itself an array."""

import dataclasses
import enum
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kiln import _foreign
from kiln._library import sparse
from kiln._native import StateCell, map_leaves, set_record_opener

Tree = Any
Children = dict[Any, Tree]


class _Instance(NamedTuple):
    """Rebuilds a dataclass. Its strings and functions are part of its structure."""

    kind: type
    settings: tuple[tuple[str, Any], ...]

    def __call__(self, children: Children) -> Any:
        made = self.kind.__new__(self.kind)  # type: ignore[call-overload]
        for name, item in (*children.items(), *self.settings):
            object.__setattr__(made, name, item)
        return made


class _Defaults(NamedTuple):
    factory: Any

    def __call__(self, children: Children) -> Any:
        return defaultdict(self.factory, children)


def _has_attributes(node: Any) -> bool:
    return type(node) is SimpleNamespace or hasattr(type(node), "__dataclass_fields__")


def _attributes(node: Any) -> Children:
    fields = () if type(node) is SimpleNamespace else dataclasses.fields(node)
    named = {field.name: getattr(node, field.name) for field in fields if hasattr(node, field.name)}
    return named | getattr(node, "__dict__", {})


def _is_setting(item: Any) -> bool:
    is_code = callable(item) and not _has_attributes(item)
    return is_code or isinstance(item, str | bytes | enum.Enum | np.dtype)


def _open_record(node: Any) -> tuple[Any, Children] | None:
    """What rebuilds a container from its children, and those."""
    kind = type(node)
    if kind is OrderedDict or kind is MappingProxyType:
        return kind, dict(node)
    if kind is defaultdict:
        return _Defaults(node.default_factory), dict(node)
    if kind is np.lib.npyio.NpzFile:
        return dict, dict(node)
    if _foreign.is_sparse(node):
        return sparse.opened(node)
    if not _has_attributes(node):
        return None
    children = _attributes(node)
    names = [name for name, item in children.items() if _is_setting(item)]
    return _Instance(kind, tuple((name, children.pop(name)) for name in names)), children


set_record_opener(_open_record)


def opened(node: Tree) -> tuple[Any, Children] | None:
    """What kind of container a node of a skeleton is, and its children; None for a leaf."""
    if type(node) is dict:
        return dict, node
    if isinstance(node, tuple | list):
        return type(node), dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return _open_record(node)


def as_tuple(sizes: Any) -> tuple[Any, ...]:
    """One size stands for a shape of one axis."""
    return tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)


def flatten(tree: Tree) -> tuple[list[Any], Tree]:
    """The leaves, and a skeleton that has `...` in their places. States stay in the skeleton."""
    leaves = []

    def take(leaf: Any) -> Any:
        if isinstance(leaf, StateCell):
            return leaf
        leaves.append(leaf)
        return ...

    return leaves, map_leaves(take, tree)


def unflatten(skeleton: Tree, leaves: Iterable[Any]) -> Tree:
    remaining = iter(leaves)
    return map_leaves(lambda leaf: next(remaining) if leaf is ... else leaf, skeleton)


def flatten_like(skeleton: Tree, tree: Tree, rule: str, allows_none: bool = False) -> list[Any]:
    """The leaves of a tree that must fit a skeleton, in that one's order."""
    if allows_none and tree is None:
        return [None] * len(flatten(skeleton)[0])
    wanted, found = opened(skeleton), opened(tree)
    if skeleton is ... and tree is not None and (found is None or isinstance(tree, list)):
        return [tree]
    if isinstance(skeleton, tuple | list) and isinstance(tree, tuple | list):
        pairs = list(zip(skeleton, tree, strict=True)) if len(skeleton) == len(tree) else None
    elif wanted and found and wanted[1].keys() == found[1].keys():
        pairs = [(child, found[1][key]) for key, child in wanted[1].items()]
    else:
        pairs = [] if skeleton is tree else None
    if pairs is None:
        shown = [repr(s).replace("Ellipsis", "array") for s in (skeleton, flatten(tree)[1])]
        raise TypeError(f"{rule}: expected {shown[0]}, but got {shown[1]}")
    return [leaf for pair in pairs for leaf in flatten_like(*pair, rule, allows_none)]


def frozen(skeleton: Tree) -> Hashable:
    if parts := opened(skeleton):
        return (parts[0], *((key, frozen(child)) for key, child in parts[1].items()))
    leaf: Hashable = skeleton
    return leaf


def paths(skeleton: Tree, above: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf of a skeleton, after the keys and positions that lead to it."""
    if parts := opened(skeleton):
        for key, child in parts[1].items():
            yield from paths(child, (*above, key))
    elif skeleton is not None:
        yield above, skeleton


def nodes(tree: Tree) -> list[Any]:
    """Every container and leaf, each before its children."""
    found: list[Any] = []
    map_leaves(lambda leaf: leaf, tree, found.append)
    return found


class Unchanged:
    """Stands for the node at a position in `nodes` of the tree as it was."""

    def __init__(self, position: int) -> None:
        self.position = position


def _contents(node: Any) -> Children | None:
    if type(node) is list:
        return dict(enumerate(node))
    if isinstance(node, dict):
        return dict(node)
    return _attributes(node) if _has_attributes(node) else None


class Edits:
    """Finds what a function puts in the containers of a tree, to repeat it on a tree like it."""

    def __init__(self, tree: Tree) -> None:
        self._nodes = nodes(tree)
        self._before = [_contents(node) for node in self._nodes]

    def found(self) -> dict[int, Children]:
        """The new contents of each container that changed, by its position in `nodes`."""
        known = {id(node): position for position, node in enumerate(self._nodes)}

        def marked(node: Any) -> Any:
            return Unchanged(known[id(node)]) if id(node) in known else node

        def identities(contents: Children) -> list[tuple[Any, int]]:
            return [(key, id(item)) for key, item in contents.items()]

        edits = {}
        for position, before in enumerate(self._before):
            now = _contents(self._nodes[position])
            if before is not None and now is not None and identities(now) != identities(before):
                edits[position] = map_leaves(marked, now, lambda node: id(node) in known)
        return edits


def repeat_edits(edits: dict[int, Children], targets: list[Any]) -> None:
    """`targets` are the `nodes` of the tree to change."""

    def resolved(leaf: Any) -> Any:
        return targets[leaf.position] if isinstance(leaf, Unchanged) else leaf

    for position, marked in edits.items():
        container, contents = targets[position], map_leaves(resolved, marked)
        if isinstance(container, list):
            container[:] = contents.values()
        elif _has_attributes(container):
            for name in _attributes(container).keys() - contents.keys():
                object.__delattr__(container, name)
            for name, item in contents.items():
                object.__setattr__(container, name, item)
        else:
            container.clear()
            container.update(contents)
