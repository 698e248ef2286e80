"""What a kiln.Array is apart from its operations: elements on a device, which others can read."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kiln import _interop, _native


class Buffer(_native.Array):
    """The base of kiln.Array. The native code makes these without calling `__init__`."""

    _is_read_only = False

    def __init__(self, *args: Any) -> None:
        raise TypeError("make a kiln.Array with kiln.asarray")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def block_until_ready(self) -> Any:
        """Waits for the contents, and raises the error of a call that they depend on."""
        self._wait()
        return self

    def _elements(self) -> np.ndarray:
        """A copy on the host."""
        return self._to_numpy()

    def item(self) -> Any:
        return self._elements().item()

    def tolist(self) -> Any:
        return self._elements().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("NumPy can only have a copy of a kiln.Array; np.from_dlpack may share")
        array = self._elements()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self._elements())

    def __int__(self) -> int:
        return int(self._elements())

    def __float__(self) -> float:
        return float(self._elements())

    def __complex__(self) -> complex:
        return complex(self._elements())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer scalar is an index, not {self!r}")
        return operator.index(self._elements())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, specification: str) -> str:
        return format(self._elements(), specification) if specification else repr(self)

    def __repr__(self) -> str:
        try:
            return f"kiln.Array({self.dtype}{list(self.shape)} on {self.device})"
        except ValueError:
            return "kiln.Array(donated)"

    __dlpack_device__ = _interop.dlpack_device
    __dlpack__ = _interop.to_dlpack
    __cuda_array_interface__ = property(_interop.cuda_array_interface)
