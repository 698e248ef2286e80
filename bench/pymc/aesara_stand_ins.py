"""Aesara's names that PyTensor has dropped or given other arguments, in terms of today's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import get_default_mode
from pytensor.tensor import basic, extra_ops, math
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.signal import convolve1d
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.subtensor import AdvancedIncSubtensor


def _op_class(today: Any, apply: Callable[..., Any]) -> type:
    """`Old(*options)(*operands)` is `apply(*options, *operands)`; `isinstance` sees today's ops."""

    class Alike(type):
        def __instancecheck__(cls, op: Any) -> bool:
            return isinstance(op, today)

    class Old(metaclass=Alike):
        def __init__(self, *options: Any, **keywords: Any) -> None:
            self.apply = partial(apply, *options, **keywords)

        def __call__(self, *operands: Any) -> Any:
            return self.apply(*operands)

    return Old


def _get_test_value(variable: Any) -> Any:
    if hasattr(variable, "get_value"):
        return variable.get_value()
    return variable.data if hasattr(variable, "data") else variable.tag.test_value


def _tensor(*args: Any, **keywords: Any) -> Any:
    return pt.tensor(**dict(zip(("dtype", "shape"), args, strict=False)), **keywords)


def _dimshuffle(pattern: Any, order: Any, x: Any) -> Any:
    return DimShuffle(input_ndim=len(pattern), new_order=order)(x)


def _max_and_argmax(axes: Any, x: Any) -> Any:
    return [pt.max(x, axes), pt.argmax(x, axes)]


_OP_CLASSES: dict[str, Any] = {
    "AdvancedIncSubtensor1": (AdvancedIncSubtensor, lambda x, y, i, inplace=False: x[i].inc(y)),
    "AllocDiag": (basic.AllocDiag, lambda x, offset=0: basic.alloc_diag(x, offset)),
    "BroadcastTo": (basic.Alloc, pt.broadcast_to),
    "Convolve": (Convolve1d, lambda x, y, mode="full": convolve1d(x, y, mode)),
    "DimShuffle": (DimShuffle, _dimshuffle),
    "Dot": (math.Dot, pt.dot),
    "Join": (basic.Join, lambda axis, *pieces, view=-1: pt.join(axis, *pieces)),
    "MatMul": (math.Dot, pt.matmul),
    "MaxAndArgmax": (math.Max | math.Argmax, _max_and_argmax),
    "Mean": (math.Sum, lambda axis, x: pt.mean(x, axis)),
    "Repeat": (extra_ops.Repeat, lambda axis, x, repeats: pt.repeat(x, repeats, axis)),
    "Split": (basic.Split, lambda n, x, axis, sizes: pt.split(x, sizes, n_splits=n, axis=axis)),
}
STAND_INS = {name: _op_class(*pair) for name, pair in _OP_CLASSES.items()} | {
    "FAST_RUN": get_default_mode(),
    "_asarray": lambda x, dtype, order=None: np.asarray(x, dtype, order),
    "convolve": convolve1d,
    "get_test_value": _get_test_value,
    "split": lambda x, sizes, n_splits, axis=0: pt.split(x, sizes, n_splits=n_splits, axis=axis),
    "tensor": _tensor,
}
