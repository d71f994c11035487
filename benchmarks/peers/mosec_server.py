"""mosec with one worker. A batch of 1 turns its batching off."""

from mosec import Server, Worker

from benchmarks.peers.settings import SETTINGS


class Inference(Worker):
    resp_mime_type = "application/octet-stream"

    def __init__(self) -> None:
        from benchmarks.peers.network import Network

        super().__init__()
        network = Network()
        self._answer = network.answer_batch if SETTINGS["batch"] > 1 else network.answer

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data):
        return self._answer(data)

    def serialize(self, data: bytes) -> bytes:
        return data


if __name__ == "__main__":
    server = Server()
    server.append_worker(Inference, max_batch_size=SETTINGS["batch"], max_wait_time=1)  # its least
    server.run()
