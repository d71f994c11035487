"""gRPC under the gateway's token, deadlines, memory limit and signals."""

import re
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

import grpc
import numpy as np
import requests
from tritonclient.utils import InferenceServerException

from broker.registry.directory import Limits
from tests.gateway.rpc.clients import INFER, channel, connect, tensors
from tests.support.servers import free_port
from tests.support.serving import Gate
from tests.support.waiting import wait_until

X = tensors(x=np.ones((1, 4), "float32"))
TOKEN = {"authorization": "Bearer s3cret"}


def outcome(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except InferenceServerException as error:
        return error.status().removeprefix("StatusCode.")
    return "OK"


def test_the_token_then_deadlines_then_a_full_backlog_then_a_drain(start_gateway, serve, fleet):
    def infer(**options):
        return outcome(client.infer, "scale", X, headers=TOKEN, **options)

    def counted():
        with requests.Session() as session:
            session.trust_env = False
            text = session.get(f"http://127.0.0.1:{port}/metrics").text
        return dict(re.findall(r'gateway_(?:grpc_)?responses_total{\w+="(\w+)"} (\d+)', text))

    gate, port = Gate(), free_port()
    serve("scale", gate, limits=Limits(max_backlog=3))
    options = ("--grpc-port", 0, "--timeout", 60, "--metrics-port", port, "--access-log")
    gateway = start_gateway(*options, token="s3cret")
    with connect(gateway) as client, ThreadPoolExecutor(1) as pool:
        try:
            assert client.is_server_live()
            assert client.is_server_ready()
            for headers in ({}, {"authorization": "Bearer s3cre"}, {"authorization": "s3cret"}):
                assert outcome(client.infer, "scale", X, headers=headers) == "UNAUTHENTICATED"
            for ask in (client.get_server_metadata, client.get_inference_statistics):
                assert outcome(ask) == "UNAUTHENTICATED"

            waiting = pool.submit(infer)
            wait_until(lambda: gate.batches)
            assert infer(timeout=100_000) == infer(client_timeout=1) == "DEADLINE_EXCEEDED"
            assert fleet.info("scale").backlog == 3
            assert infer() == "RESOURCE_EXHAUSTED"
            expected = {"OK": "2", "UNAUTHENTICATED": "5", "DEADLINE_EXCEEDED": "2", "429": "1"}
            wait_until(lambda: expected.items() <= counted().items())

            gateway.process.signal(signal.SIGTERM)
            wait_until(lambda: outcome(client.is_server_live) != "OK")
        finally:
            gate.open()
        assert waiting.result() == "OK"
        assert gateway.process.wait() == 0
    assert "ModelInfer' UNAUTHENTICATED" in gateway.process.log
    assert not re.search("s3cret|Traceback|WARNING|ERROR", gateway.process.log)


def test_stalled_uploads_share_the_limit_with_http_and_hold_up_no_small_call(start_gateway, serve):
    def never():
        done.wait(60)
        yield from ()

    worker, done = serve(), threading.Event()
    gateway = start_gateway("--grpc-port", 0)
    large = {"data": '{"x": [1, 2, 3, 4]}'.ljust(2 << 20)}
    with channel(gateway) as opened, connect(gateway) as client:
        uploads = [opened.stream_unary(INFER).future(never()) for _ in range(4)]
        try:
            wait_until(lambda: sum(upload.done() for upload in uploads) == 2)
            refusals = {upload.code() for upload in uploads if upload.done()}
            assert refusals == {grpc.StatusCode.RESOURCE_EXHAUSTED}
            assert gateway.post("/predict", **large).status_code == 429
            assert outcome(client.infer, "scale", X) == "OK"
            next(upload for upload in uploads if not upload.done()).cancel()
        finally:
            done.set()
        wait_until(lambda: all(upload.done() for upload in uploads))
        assert grpc.StatusCode.INVALID_ARGUMENT in {upload.code() for upload in uploads}
        wait_until(lambda: gateway.post("/predict", **large).ok)

        worker.stop()
        wait_until(lambda: not client.is_model_ready("scale"))
        assert outcome(client.infer, "scale", X) == "UNAVAILABLE"
    assert gateway.process.stop() == 0
    assert "Traceback" not in gateway.process.log


def test_a_burst_past_the_limit_waits_in_its_client_and_a_stream_is_only_refused(
    start_gateway, serve
):
    def hear(result, error):
        heard.put(error.status() if error else "OK")

    heard, workers = SimpleQueue(), [serve(), serve()]
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))  # 96 calls in hand
    with connect(start_gateway("--grpc-port", 0, preexec_fn=few_files)) as client:
        for _ in range(300):
            client.async_infer("scale", X, hear)
        assert {heard.get(timeout=60) for _ in range(300)} == {"OK"}
        [stats] = client.get_inference_statistics("scale").model_stats
        assert stats.inference_count == sum(worker.counters.rows for worker in workers) == 300
        client.start_stream(hear)
        assert heard.get(timeout=60) == "StatusCode.UNIMPLEMENTED"


def test_a_port_that_is_taken(plyfleet, server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = ("--port", 0, "--grpc-port", taken.getsockname()[1])
        result = plyfleet.run("gateway", "--redis", server.url, *ports, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "already in use" in result.stderr
