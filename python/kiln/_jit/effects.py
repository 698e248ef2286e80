"""Calls that change their arguments: arrays that are written, and containers that are edited."""

import copy
from typing import Any

import numpy as np

from kiln import _native
from kiln._jit.variants import Variant
from kiln._tracing.refusals import READ_ONLY
from kiln._trees import Tree, nodes, repeat_edits

# The most work that NumPy may spend to prove that two arrays share no element.
_MOST_OVERLAP_WORK = 1_000_000


def _is_kiln(array: Any) -> bool:
    return isinstance(array, _native.Array)


def _are_one(first: Any, second: Any) -> bool:
    if type(first) is np.ndarray and type(second) is np.ndarray:
        return first.__array_interface__ == second.__array_interface__
    if not (_is_kiln(first) and _is_kiln(second)):
        return False
    a, b = ((x._base_array()._address, x._steps, x.dtype, x.shape) for x in (first, second))
    return a == b


def _overlap(first: Any, second: Any) -> bool:
    """For two objects whose address ranges meet."""
    try:
        if type(first) is np.ndarray and type(second) is np.ndarray:
            return np.shares_memory(first, second, max_work=_MOST_OVERLAP_WORK)
        if _is_kiln(first) and _is_kiln(second) and first._base_array() is second._base_array():
            return bool(first._overlaps(second, _MOST_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        pass
    return True


def shared_pairs(
    variant: Variant, given: list[Any], arrays: list[Any], merged: tuple[tuple[int, int], ...]
) -> tuple[tuple[int, int], ...]:
    """The arguments that must be traced as one, since one of them is written.

    Memory that a written array shares in any other way is an error.
    """
    objects = [*arrays, *variant.bound, *variant.read_arrays]
    firsts = {second: first for first, second in merged}
    pairs = _native.near_pairs(objects, variant.written)
    lists = [i for i in variant.written if i < len(given) and type(given[i]) is list]
    pairs += [(i, j) for i in lists for j, x in enumerate(given) if x is given[i] and i != j]
    for i, j in pairs:
        if max(i, j) < len(arrays) and (
            objects[i] is objects[j] or _are_one(objects[i], objects[j])
        ):
            first = min(firsts.get(i, i), firsts.get(j, j))
            firsts |= {k: first for k in (i, j) if k != first}
        elif _overlap(objects[i], objects[j]):
            name, *others = (name for k, name in enumerate(variant.input_names) if k in (i, j))
            other = repr(others[0]) if others else "an array that it reads from outside"
            raise ValueError(
                f"{name!r} and {other} share memory, and {variant.function.name} writes one of "
                "them: pass a copy, or pass the whole array and take the views inside"
            )
    return tuple(sorted((first, second) for second, first in firsts.items()))


def _staged(array: Any, name: str, device: str) -> Any:
    """What the native call updates for an array: that itself, or a copy to write back."""
    if _is_kiln(array):
        if array._is_read_only:
            raise ValueError(f"{READ_ONLY}: the function writes {name!r}")
        return array if array.device == device else array._to_numpy()
    if type(array) is list:
        return np.array(array)
    if not array.flags.writeable:
        raise ValueError(f"{READ_ONLY}: the function writes {name!r}")
    is_usable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return array if is_usable else np.array(array, array.dtype.newbyteorder("="), order="C")


def _refill(numbers: list[Any], new: list[Any]) -> None:
    for position, item in enumerate(new):
        if isinstance(item, list):
            _refill(numbers[position], item)
        elif item != numbers[position] or type(numbers[position]) is float:
            numbers[position] = item  # An int among floats stays one, unless it has changed.


def _write_back(array: Any, staged: Any) -> None:
    if _is_kiln(array):
        array._hold(staged if _is_kiln(staged) else _native.copy_to(staged, array.device))
        array._was_written()
    elif type(array) is list:
        _refill(array, staged.tolist())
    elif staged is not array:
        array[...] = staged


def failure(original: Exception, reported: Exception) -> Exception:
    """What the user's code raises, with the line that the call's own error names."""
    error = copy.copy(original)
    error.add_note("  File" + str(reported).rpartition("\n  File")[2])
    return error


def run(variant: Variant, tree: Tree, arrays: list[Any]) -> Tree:
    """Makes the call. If it fails, nothing changes."""
    targets = nodes(tree) if variant.edits else []
    if any(sum(x is targets[i] for x in targets) > 1 for i in variant.edits):
        raise ValueError("the function changes a container that it is given twice: pass a copy")
    originals = [*arrays, *variant.bound]
    inputs = list(originals)
    for i in variant.written:
        inputs[i] = _staged(originals[i], variant.input_names[i], variant.device)
    outputs = variant.function(*inputs)
    # Writing one view back makes the others of its array forget their elements.
    news = [inputs[i]._twin() if _is_kiln(inputs[i]) else inputs[i] for i in variant.written]
    for i, new in zip(variant.written, news, strict=True):
        _write_back(originals[i], new)
    results, edits = _native.fill_results((variant.results, variant.edits), outputs)
    repeat_edits(edits, targets)
    return results
