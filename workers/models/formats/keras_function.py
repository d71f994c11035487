"""A Keras model that a user's function builds: `file.py:function` or `module:function`."""

import ast
import hashlib
import inspect
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from broker.wire.errors import BadRequest, ModelError, brief
from workers.models.runtimes.backend import load_keras
from workers.plugins import load_member


class GraphFunction(NamedTuple):
    """digest: of its file, as that was when this process imported it."""

    call: Callable[[], Any]
    digest: str


@cache
def find_function(reference: str) -> GraphFunction:
    load_keras()  # before the user's file does, so that it is quiet and on TensorFlow
    found, text = load_member(reference), b""
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError) as error:
        raise BadRequest(f"{reference} must be a function of no arguments: {error}") from None
    with suppress(KeyError, AttributeError, TypeError, OSError):  # not every callable has a file
        text = Path(inspect.getfile(sys.modules[found.__module__])).read_bytes()
    return GraphFunction(found, hashlib.sha256(text).hexdigest()[:16])


def is_plainly_a_function(reference: str) -> bool:
    """Told by the text of a file.py, which is not imported."""
    place, _, name = reference.rpartition(":")
    with suppress(OSError, SyntaxError, ValueError):
        statements = ast.parse(Path(place).expanduser().read_bytes()).body
        return any(isinstance(s, ast.FunctionDef) and s.name == name for s in statements)
    return False


def build_graph(reference: str) -> Any:
    """Seeded, so that every role starts from the same weights, and a restart adds no version."""
    keras, function = load_keras(), find_function(reference).call
    python, numpy = random.getstate(), np.random.get_state()
    try:
        keras.utils.set_random_seed(0)
        model = function()
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
    if not isinstance(model, keras.Model):
        raise ModelError(f"{reference} must return a keras.Model, and it returns {brief(model)}")
    return model
