"""A program that prints how many GPUs NVIDIA's driver offers, and why none. It needs no package."""

import ctypes
import json


def count_gpus() -> tuple[int, str]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return 0, f"NVIDIA's driver cannot be loaded: {error}"
    count, name = ctypes.c_int(), ctypes.c_char_p()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorName(status, ctypes.byref(name))
        return 0, f"NVIDIA's driver says {name.value.decode() if name.value else status}"
    return count.value, "" if count.value else "NVIDIA's driver offers no GPU"


if __name__ == "__main__":
    print(json.dumps(count_gpus()))
