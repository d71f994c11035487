"""The one way in which this project compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk if possible.

    numba notices edits to a function's own file only. After changing a kernel that another
    file's kernels call, delete the `*.nbi` files.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}  # less to compile
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return cast(Function, numba.njit(**options)(function))
