"""The numbers and NumPy arrays that a trace meets. Each is compiled in, or becomes an input."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from kiln import _native
from kiln._dtypes import is_numeric, kind_of, real_dtype
from kiln._native import Graph, Value

# A larger constant is an input, so that it stays out of the cache.
_LARGEST_EMBEDDED = 1 << 20
# Elements. A smaller matrix is read from the cache as soon as its diagonals would be.
_SMALLEST_FROM_DIAGONALS = 1 << 14


class Snapshot:
    """The elements that a NumPy array had. All functions that met the same ones share it."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = _native.copy_to(array, "cpu")
        # A read-only array is known by its address, which no other may take meanwhile.
        self._original = None if array.flags.writeable else array

    def on(self, device: str) -> Any:
        if self._array.device != device:
            self._array = _native.copy_to(self._array, device)
        return self._array


_snapshots: WeakValueDictionary[bytes, Snapshot] = WeakValueDictionary()


class History:
    """The constants of earlier traces for the same arguments, by where they were met."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Hashable] = {}
        self._changing: dict[Hashable, np.dtype] = {}
        self.kinds = "biufc"  # Those of the dtypes that may become inputs.

    def has_changed(self, site: Hashable, mark: Hashable, dtype: np.dtype) -> bool:
        if self._first.setdefault(site, mark) != mark:
            self._changing[site] = dtype
        return site in self._changing and kind_of(dtype) in self.kinds

    def compile_more_in(self) -> bool:
        """Stops making inputs of integers, or else of all. False if there were no such inputs."""
        used = set(map(kind_of, self._changing.values())) & set(self.kinds)
        if used:
            self.kinds = "fc" if used - set("fc") else ""
        return bool(used)


def _bits_of_parts(array: np.ndarray) -> list[np.ndarray]:
    parts = (array.real, array.imag) if array.dtype.kind == "c" else [array]
    return [part.view(f"u{part.itemsize}") for part in parts]


def _is_uniform(bits: np.ndarray) -> bool:
    probes = bits.flat[:: max(1, bits.size // 64)]
    return bool((probes == bits.flat[-1]).all() and (bits == bits.flat[0]).all())


class Constants:
    """One that differs from trace to trace becomes an input, so that the graph stays the same."""

    def __init__(
        self, graph: Graph, bind: Callable[..., Value], history: History | None, embeds: bool
    ) -> None:
        self.line: Hashable = None  # Of the user's code, for the constants that come next.
        self.embeds = embeds  # Whether the graph must hold them all, as a saved one does.
        self._graph = graph
        self._bind = bind
        self._history = history
        self._met: Counter[Hashable] = Counter()
        self._inputs: dict[Hashable, Value] = {}

    def number(self, number: Any) -> Any:
        """For a Python number or a NumPy scalar."""
        is_weak = not isinstance(number, np.generic)
        if isinstance(number, int) and (type(number) not in (bool, int) or abs(number) >= 2**63):
            return number
        if not self._has_changed(repr(number), np.dtype(type(number))):
            return number
        # One float is one input, however often it is used. Equal small ints are one by chance.
        key = id(number) if isinstance(number, float | complex) else object()
        if key not in self._inputs:
            self._inputs[key] = self._bind(
                "number", number, np.dtype(type(number)), (), weak=is_weak
            )
        return self._inputs[key]

    def array(self, array: np.ndarray) -> Any:
        if not is_numeric(array.dtype) or real_dtype(array.dtype).itemsize > 8:
            return array
        is_large = array.nbytes > _LARGEST_EMBEDDED and not self.embeds
        if (
            not is_large
            and self._history
            and self._has_changed(_native.stamp(array, False), array.dtype)
        ):
            return self._input(array)
        return self._computed(array) or (self._input(array) if is_large else array)

    def _has_changed(self, mark: Hashable, dtype: np.dtype) -> bool:
        self._met[self.line] += 1
        site = self.line, self._met[self.line]
        return self._history is not None and self._history.has_changed(site, mark, dtype)

    def _computed(self, array: np.ndarray) -> Any:
        """NumPy runs zeros and arange at once. Their results are recognised, to cost no memory."""
        if array.size < 2:
            return None
        if all(map(_is_uniform, _bits_of_parts(array))):
            return self._graph.call("full", array.shape, array.flat[0])
        if array.dtype.kind in "iu" and array.flat[-1] == array.size - 1:
            if np.array_equal(array.ravel(), np.arange(array.size)):
                count = self._graph.call("arange", array.size, dtype=array.dtype)
                return self._graph.call("reshape", count, array.shape)
        # A mask or an index is better compiled in, so that what it picks is known beforehand.
        if array.dtype.kind in "biu" and array.nbytes <= _LARGEST_EMBEDDED:
            return None
        return self._from_diagonals(array) if array.size >= _SMALLEST_FROM_DIAGONALS else None

    def _from_diagonals(self, array: np.ndarray) -> Any:
        """A matrix whose diagonals are each one number, as those of eye, tri and a causal mask
        are, is read from one row and one column. Its index arithmetic folds into the reader's."""
        if array.ndim < 2 or min(array.shape[-2:]) < 2:
            return None
        rows, columns = array.shape[-2:]
        if not all(
            np.array_equal(part[..., 1:, 1:], part[..., :-1, :-1])
            for bits in _bits_of_parts(array)
            for part in (bits[..., :2, :], bits)
        ):
            return None
        call = self._graph.call
        edge = self.array(np.concatenate([array[..., :0:-1, 0], array[..., 0, :]], -1))
        down = call("subtract", rows - 1, call("reshape", call("arange", rows), (rows, 1)))
        return call("take", edge, call("add", down, call("arange", columns)), -1)

    def _input(self, array: np.ndarray) -> Value:
        stamp = _native.stamp(array, True)
        snapshot = _snapshots.get(stamp) or _snapshots.setdefault(stamp, Snapshot(array))
        if snapshot not in self._inputs:
            self._inputs[snapshot] = self._bind("constant", snapshot, array.dtype, array.shape)
        return self._inputs[snapshot]
