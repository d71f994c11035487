"""Models that show in their outputs what the gateway gave them."""

import numpy as np

from broker import TensorSpec
from broker.wire.tensors import NUMERIC
from workers.models.model import Model


class Shout(Model):
    inputs = {"text": TensorSpec("str")}
    outputs = {"loud": TensorSpec("str"), "length": TensorSpec("int32")}

    def predict(self, batch):
        return {
            "loud": np.array([text.upper() for text in batch["text"]], object),
            "length": np.array([len(text) for text in batch["text"]], "int32"),
        }


class Mirror(Model):
    """Like an image model, it refuses a file of another kind, so only its own sample works."""

    inputs = {"image": TensorSpec("bytes")}
    outputs = {"mirrored": TensorSpec("bytes")}
    sample = {"image": b"IMG\xff\x00"}

    def predict(self, batch):
        if not all(image.startswith(b"IMG") for image in batch["image"]):
            raise ValueError("not an image")
        return {"mirrored": np.array([image[::-1] for image in batch["image"]], object)}


class Running(Model):
    inputs = {"series": TensorSpec("int64", (-1,))}
    outputs = {"sums": TensorSpec("int64", (-1,))}

    def predict(self, batch):
        return {"sums": batch["series"].cumsum(axis=1)}


class Echo(Model):
    inputs = outputs = {dtype: TensorSpec(dtype, (2,)) for dtype in NUMERIC}

    def predict(self, batch):
        return batch


class Wild(Model):
    inputs = {"x": TensorSpec("float32", (4,))}
    outputs = {"<b>odd</b>": TensorSpec("float32", (4,)), "one": TensorSpec("float16")}

    def __init__(self, weights=b""):
        pass

    def predict(self, batch):
        odd = np.tile(np.float32([np.nan, np.inf, -np.inf, 1]), (len(batch["x"]), 1))
        return {"<b>odd</b>": odd, "one": odd[:, 1].astype("float16")}


class Player(Model):
    inputs = {"board": TensorSpec("uint8", (2, 2))}
    outputs = {"policy": TensorSpec("float32", (4,)), "value": TensorSpec("float32", (1,))}

    def predict(self, batch):
        rows = len(batch["board"])
        return {"policy": np.zeros((rows, 4), "float32"), "value": np.zeros((rows, 1), "float32")}
