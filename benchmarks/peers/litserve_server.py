"""LitServe with one worker. A batch of 1 turns its batching off."""

from typing import Annotated

import litserve
from fastapi import Body, Response

from benchmarks.peers.settings import SETTINGS


class Inference(litserve.LitAPI):
    def setup(self, device: str) -> None:
        from benchmarks.peers.network import Network

        network = Network()
        self._answer = network.answer_batch if SETTINGS["batch"] > 1 else network.answer

    def decode_request(self, request: Annotated[bytes, Body()]) -> bytes:
        return request

    def predict(self, bodies):
        return self._answer(bodies)

    def encode_response(self, output: bytes) -> Response:
        return Response(output)


if __name__ == "__main__":
    api = Inference(max_batch_size=SETTINGS["batch"], batch_timeout=SETTINGS["wait_ms"] / 1000)
    server = litserve.LitServer(api, accelerator="cpu", timeout=False, fast_queue=True)
    server.run(
        host="127.0.0.1",
        port=SETTINGS["port"],
        log_level="error",
        access_log=False,
        generate_client_file=False,
    )
