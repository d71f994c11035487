"""A client with nothing but Redis and msgpack."""

import secrets

import msgpack
import numpy as np


def tensor(array, dtype="float32"):
    array = np.asarray(array, dtype)
    return {"dtype": dtype, "shape": list(array.shape), "data": array.tobytes()}


def request(x=((1, 2, 3, 4),), **fields):
    return {"v": 1, "id": secrets.token_hex(8), "inputs": {"x": tensor(x)}, **fields}


def send(redis, *messages, model="scale", stream="requests"):
    """All in one transaction, so that a worker finds them together."""
    with redis.pipeline() as pipeline:
        for message in messages:
            body = message if isinstance(message, bytes) else msgpack.packb(message)
            pipeline.xadd(f"plyfleet:{{{model}}}:{stream}", {"body": body})
        pipeline.execute()


def reply(redis, id, model="scale"):
    for _ in range(30):
        if popped := redis.blpop(f"plyfleet:{{{model}}}:reply:{id}", 2):
            return msgpack.unpackb(popped[1])
    raise AssertionError(f"no reply to {id}")


def output(message, name="y"):
    found = message["outputs"][name]
    return np.frombuffer(found["data"], found["dtype"]).reshape(found["shape"])
