"""Triton's gRPC client, and a bare channel for what it will not send."""

from contextlib import contextmanager

import grpc
import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype

INFER = "/inference.GRPCInferenceService/ModelInfer"
_DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def connect(gateway):
    return triton.InferenceServerClient(gateway.grpc_address, channel_args=_DIRECT)


@contextmanager
def channel(gateway):
    with grpc.insecure_channel(gateway.grpc_address, _DIRECT) as opened:
        yield opened


def tensors(**arrays):
    made = []
    for name, array in arrays.items():
        made.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array[...])
    return made
