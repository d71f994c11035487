"""How this project compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# The last two leave out code that no kernel needs, which shortens the first start.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# A kernel is compiled anew for each width and each literal value of an argument, but for these.
wide: Callable[[Any], int] = cast(Any, np.int64)
flag: Callable[[bool], bool] = cast(Any, np.bool_)


def jit(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk if possible.

    numba notices edits to a function's own file only. After changing a kernel that another
    file's kernels call, delete the `*.nbi` files.
    """
    return _compile(function, _nrt=True)


def lean(function: Function) -> Function:
    """`jit`, for a function that makes no array and calls none that does.

    It counts no references, which would cost a small kernel more than its own work.
    """
    return _compile(function, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))
