"""Devices, their memory, and what the process has done on them."""

from dataclasses import dataclass
from typing import Any

from kiln import _native

_NO_LIMIT = 2**63 - 1


@dataclass(unsafe_hash=True)
class Device:
    """A device that is present. It can stand wherever a device's name can."""

    __module__ = "kiln"
    name: str

    def __str__(self) -> str:
        return self.name

    def memory(self) -> dict[str, int]:
        """The pool's bytes: "in_use" by arrays and calls, "cached" for reuse, and their "peak"."""
        return dict(zip(("in_use", "cached", "peak"), _native.memory_use(self.name), strict=False))

    @property
    def pool_limit(self) -> int | None:
        """The most bytes that the pool may hold. A call that needs more raises MemoryError."""
        limit = _native.memory_use(self.name)[3]
        return None if limit == _NO_LIMIT else limit

    @pool_limit.setter
    def pool_limit(self, limit: int | None) -> None:
        _native.set_memory_limit(self.name, _NO_LIMIT if limit is None else int(limit))

    def trim(self) -> None:
        """Gives the pool's unused memory back to the system, and starts "peak" afresh."""
        _native.trim(self.name)

    @property
    def context(self) -> int:
        """The CUcontext, which is the primary one, or the cl_context; 0 for the CPU."""
        return _native.handles(self.name)[0]

    @property
    def stream(self) -> int:
        """The CUstream or cl_command_queue that orders all of Kiln's work; 0 for the CPU."""
        return _native.handles(self.name)[1]


def device(name: Any = None) -> Device:
    """Opens a device; by default KILN_DEVICE. One that is absent raises DeviceError."""
    name = _native.device_name(name)
    _native.handles(name)
    return Device(name)


def devices() -> list[Device]:
    """Every device that is present. This starts the drivers."""
    return [Device(name) for name, is_available, _ in _native.list_devices() if is_available]


def stats() -> dict[str, int]:
    """Totals since the process started."""
    names = ("compiles", "cache_hits", "launches", "transfers", "transfer_bytes")
    return dict(zip(names, _native.stats(), strict=True))
