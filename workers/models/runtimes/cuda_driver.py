"""What NVIDIA's driver says. As a program, which needs no package, it prints `count_gpus`."""

import ctypes
import json
import os

_LIBRARY = "libcuda.so.1"
# As cuda.h numbers them: a kernel's fault or assertion, a timeout, or broken memory.
_LASTING = {214, 220, 226, 700, 702, 710, *range(714, 720), 721, 810, 911}


def count_gpus() -> tuple[int, str]:
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        return 0, f"NVIDIA's driver cannot be loaded: {error}"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0, _describe(driver, status)
    return count.value, "" if count.value else "NVIDIA's driver offers no GPU"


def lasting_error() -> str | None:
    """What has spoilt this thread's GPU until the process ends, if anything has."""
    try:
        driver = ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    except OSError:  # nothing here uses CUDA
        return None
    status = driver.cuCtxSynchronize()
    return _describe(driver, status) if status in _LASTING else None


def _describe(driver: ctypes.CDLL, status: int) -> str:
    driver.cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
    return f"NVIDIA's driver says {name.value.decode() if name.value else status}"


if __name__ == "__main__":
    print(json.dumps(count_gpus()))
