"""Noticing that another library is capturing a CUDA graph, which Kiln's work cannot be part of.

CUDA says only whether a given stream is being captured, so the libraries are asked for theirs.
"""

import sys
import threading

from kiln import _native

LEGACY_STREAM = 1

# Lent memory that was dropped during a capture, by device and by the thread that saw it.
_put_off: dict[tuple[str, int], list[object]] = {}


def _is_capturing() -> bool:
    """On this thread. It imports no library, and starts none."""
    torch = getattr(sys.modules.get("torch"), "cuda", None)
    cupy = getattr(sys.modules.get("cupy"), "cuda", None)
    # Asking a library would give a context to a thread with none, which cannot be capturing.
    if (torch is None and cupy is None) or not _native.has_current_context():
        return False
    if torch is not None and torch.is_initialized() and torch.is_current_stream_capturing():
        return True
    return cupy is not None and bool(cupy.get_current_stream().is_capturing())


def _is_capturing_anywhere(device: str) -> bool:
    """Other threads' captures show in the default stream, or in that of torch.cuda.graph."""
    graph = getattr(getattr(sys.modules.get("torch"), "cuda", None), "graph", None)
    usual = getattr(graph, "default_capture_stream", None)
    streams = [LEGACY_STREAM] if usual is None else [LEGACY_STREAM, usual.cuda_stream]
    return _is_capturing() or any(_native.is_capturing(device, stream) for stream in streams)


def refuse_if_capturing() -> None:
    """Comes before each call on a GPU, which would run once and be left out of the graph."""
    if _is_capturing():
        _native.refuse_capture()
    if _put_off:
        # Only the thread that saw a capture can tell that it is over.
        for device, thread in list(_put_off):
            if thread == threading.get_ident():
                release_when_idle(None, device)


def wait_for_everyone(device: str) -> None:
    """Waits for every stream on the GPU, or refuses to where that would ruin a capture."""
    if _is_capturing_anywhere(device):
        _native.refuse_capture()
    _native.wait_for_everyone(device)


def release_when_idle(memory: object, device: str) -> None:
    """Waits for the GPU, so that the caller may drop `memory`. A capture puts that off."""
    if _is_capturing_anywhere(device):
        if memory is not None:
            _put_off.setdefault((device, threading.get_ident()), []).append(memory)
        return
    due = [_put_off.pop(key, None) for key in list(_put_off) if key[0] == device]
    _native.wait_for_everyone(device)
    due.clear()


_native.set_capture_check(refuse_if_capturing)
