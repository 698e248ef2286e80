"""Questions about dtypes. NumPy gives bfloat16, which comes from ml_dtypes, the kind "V"."""

import sys
from typing import Any

import numpy as np

NUMBERS = (bool, int, float, complex)  # Python's, which take the dtype that they meet.


def kind_of(dtype: np.dtype) -> str:
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def is_numeric(dtype: np.dtype) -> bool:
    return kind_of(dtype) in "biufc"


def is_float(dtype: np.dtype) -> bool:
    return kind_of(dtype) == "f"


def is_inexact(dtype: np.dtype) -> bool:
    return kind_of(dtype) in "fc"


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def finfo(dtype: np.dtype) -> Any:
    """Whoever has a bfloat16 has imported ml_dtypes."""
    return (sys.modules["ml_dtypes"] if dtype.kind == "V" else np).finfo(dtype)


def real_dtype(dtype: np.dtype) -> np.dtype:
    """That of a part of a complex number. Any other stays as it is."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
