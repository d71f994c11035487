"""A real worker on a thread of the test's process, with models that need no TensorFlow."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from broker import TensorSpec
from broker.registry.catalog import Manifest
from broker.registry.directory import Directory
from broker.wire.signature import Signature
from tests.support.waiting import wait_until
from workers.inference.server import ServingSettings
from workers.inference.worker import Worker
from workers.models.model import Model
from workers.models.runtimes.options import RuntimeOptions
from workers.models.sources.source import Source
from workers.models.sources.specs import ModelSpec


class Scale(Model):
    """y = x * factor, and total = sum(x). Its weights are the factor, so y shows the version."""

    inputs = {"x": TensorSpec("float32", (4,))}
    outputs = {"y": TensorSpec("float32", (4,)), "total": TensorSpec("float32", (1,))}

    def __init__(self, weights=b"1"):
        self.factor = np.float32(weights.decode())

    def predict(self, batch):
        return {"y": batch["x"] * self.factor, "total": batch["x"].sum(axis=1, keepdims=True)}


class Gate:
    """Makes models that note each batch's first values, and compute it only when let through."""

    def __init__(self):
        self.batches, self._permits = [], threading.Semaphore(0)

    def __call__(self, weights):
        model = Scale(weights)
        predict = model.predict

        def gated(batch):
            self.batches.append(batch["x"][:, 0].tolist())
            self._permits.acquire(timeout=60)
            return predict(batch)

        model.predict = gated
        return model

    def open(self):
        self._permits.release(100_000)


def manifest_of(model, game=None):
    return Manifest(Signature(model.inputs, model.outputs), {"kind": "test"}, game)


class FactorySource(Source):
    """Versions made by `factory(weights)`. The first has the weights b"1"."""

    def __init__(self, name, factory, game=None, max_batch=None, batching="auto"):
        super().__init__(ModelSpec(name), RuntimeOptions(max_batch=max_batch, batching=batching))
        self.factory, self.manifest = factory, manifest_of(factory(b"1"), game)

    def register(self, registry):
        return registry.register(self.manifest, b"1", "test")

    def can_load(self, version):
        return True

    def load(self, version, weights):
        model = self.factory(weights)
        model.setup()
        return model


class ThreadWorker:
    def __init__(self, transport, sources, **settings):
        self.worker = Worker(transport, sources, ServingSettings(**settings))
        self._stop, self._directory = threading.Event(), Directory(transport)
        self._running = ThreadPoolExecutor(1).submit(self.worker.run, self._stop)
        wait_until(self._is_ready, what="the worker to load its models")

    @property
    def counters(self):
        return self.worker.servers[0].counters

    def _is_ready(self):
        if self._running.done():
            self._running.result()
        return all(
            server.state == "failed" or self._is_seen(server) for server in self.worker.servers
        )

    def _is_seen(self, server):
        states = {m.id: m.stats.get("state") for m in self._directory.members(server.name)}
        return states.get(server._heartbeat.id) == "serving"

    def stop(self):
        self._stop.set()
        self._running.result(60)
