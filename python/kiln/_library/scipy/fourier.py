"""The part of scipy.fft that numpy.fft has too."""

import functools
from typing import Any

import numpy as np

from kiln._library.common import as_array
from kiln._library.numpy.fourier import HELPERS, TRANSFORMS
from kiln._library.table import Function, Namespace


def _in_single_or_more(form: Function) -> Function:
    @functools.wraps(form)
    def transform(x: Any, **options: Any) -> Any:
        x = as_array(x)
        return form(as_array(x, np.float32) if x.dtype == np.float16 else x, **options)

    return transform


Namespace("scipy.fft").add(
    **{name: _in_single_or_more(form) for name, form in TRANSFORMS.items()}, **HELPERS
)
