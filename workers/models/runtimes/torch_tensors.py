"""PyTorch's tensors as NumPy's arrays, with no import of PyTorch."""

from typing import Any

import numpy as np

from broker.wire.tensors import Array


def is_torch(value: Any) -> bool:
    return hasattr(value, "detach")


def from_torch(tensor: Any) -> Array:
    """By itself it converts no tensor with a gradient, on a GPU or in bfloat16."""
    tensor = tensor.detach().cpu()
    return np.asarray(tensor.float() if "bfloat16" in str(tensor.dtype) else tensor)
