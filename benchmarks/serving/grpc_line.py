"""A gRPC client: grpcio's blocking channel, with raw contents and one reused message."""

from contextlib import contextmanager
from dataclasses import dataclass

import grpc
import numpy as np

from benchmarks.serving.lines import HOST, PATIENCE
from workers.bench.load import Load
from workers.gateway.rpc.messages import MESSAGES, SERVICE


@dataclass(frozen=True)
class GrpcLine:
    port: int
    model: str

    @contextmanager
    def open(self, load: Load):
        def call(inputs, select=None):
            request.raw_input_contents[0] = inputs["board"].tobytes()
            try:
                reply = infer(request, timeout=PATIENCE)
            except grpc.RpcError as error:
                raise ConnectionError(f"the server said {error.details()}") from None
            return {
                output.name: np.frombuffer(data, specs[output.name].dtype).reshape(output.shape)
                for output, data in zip(reply.outputs, reply.raw_output_contents, strict=True)
            }

        request = MESSAGES["InferRequest"](model_name=self.model, raw_input_contents=[b""])
        shape, specs = [load.rows, *load.signature.inputs["board"].shape], load.signature.outputs
        request.inputs.add(name="board", datatype="UINT8", shape=shape)
        with grpc.insecure_channel(f"{HOST}:{self.port}", [("grpc.enable_http_proxy", 0)]) as link:
            infer = link.unary_unary(
                f"/{SERVICE}/ModelInfer",
                type(request).SerializeToString,
                MESSAGES["InferResponse"].FromString,
            )
            yield call
