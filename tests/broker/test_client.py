import asyncio
import multiprocessing
import pickle
import socket
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from broker import (
    AsyncClient,
    BadRequest,
    Client,
    Episode,
    Sparse,
    TensorSpec,
    Unavailable,
    UnknownModel,
    UnknownVersion,
)
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.servers import free_port, on_both_servers
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from tests.support.waiting import wait_until


def rows(count, seed=0):
    return np.random.default_rng(seed).random((count, 4), np.float32)


class Negate(Scale):
    inputs = {"z": TensorSpec("int16", (2,))}
    outputs = {"minus": TensorSpec("int16", (2,))}

    def predict(self, batch):
        return {"minus": -batch["z"]}


@on_both_servers
def test_one_row_has_no_batch_axis_and_many_rows_have_one(serve, fleet):
    serve()
    one, many = fleet.predict("scale", [1, 2, 3, 4]), fleet.predict("scale", {"x": rows(300)})
    assert one["y"].tolist() == [1, 2, 3, 4]
    assert one["total"].tolist() == [10]
    assert (one.version, len(one.digest)) == (0, 64)
    np.testing.assert_array_equal(many["y"], rows(300))
    many["y"][0] = 0  # it is the caller's to change


@on_both_servers
def test_select_takes_lists_masks_and_sparse(serve, fleet):
    serve()
    x, wanted = rows(3), [[0, 3], [], [2]]
    mask = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]], bool)
    for select in (wanted, mask, Sparse(np.array([0, 2, 2, 3]), np.array([0, 3, 2]))):
        out = fleet.predict("scale", x, select={"y": select})
        assert [row.tolist() for row in out["y"]] == [
            x[i, w].tolist() for i, w in enumerate(wanted)
        ]
        assert out["total"].shape == (3, 1)
    assert fleet.predict("scale", [5, 6, 7, 8], select={"y": [3, 1]})["y"].tolist() == [8, 6]


def test_arrays_are_converted_unless_something_would_be_lost(serve, fleet):
    serve("negate", Negate)
    strided = np.arange(12, dtype=">f8").reshape(3, 4)[:, ::2]
    np.testing.assert_array_equal(fleet.predict("negate", strided)["minus"], -strided)
    for bad, said in [
        ([0.5, 1], "holding 0.5"),
        ([70_000, 1], "holding 70000"),
        (["a", "b"], "got text"),
        ([1, 2, 3], r"inputs.z: expected int16 \(rows, 2\), got int16 \(3,\)"),
        ({"x": [1, 2]}, "expected 'z'; got 'x'"),
    ]:
        with pytest.raises(BadRequest, match=said):
            fleet.predict("negate", bad)
        assert isinstance(fleet.submit("negate", bad).exception(), BadRequest)


@on_both_servers
def test_versions_by_number_label_and_steps_back(serve, fleet, transport):
    serve()
    registry = Registry(transport, "scale")
    for factor in (b"2", b"3"):
        registry.publish(manifest_of(Scale), factor)
    registry.promote(0, "first")
    wait_until(lambda: fleet.predict("scale", [1, 1, 1, 1]).version == 2)
    for version, number in [
        (1, 1),
        (np.int64(0), 0),
        ("previous", 1),
        ("first", 0),
        ("current~9", 0),
    ]:
        out = fleet.predict("scale", [1, 1, 1, 1], version=version)
        assert (out.version, out["y"][0]) == (number, number + 1)
    with pytest.raises(UnknownVersion, match="versions: 0, 1, 2"):
        fleet.predict("scale", [1, 1, 1, 1], version=7)


@on_both_servers
def test_predict_all_gives_each_model_its_inputs_and_its_own_error(serve, fleet):
    serve([FactorySource("scale", Scale), FactorySource("negate", Negate)])
    both = fleet.predict_all(None, {"x": [1, 2, 3, 4], "z": [1, 2]})
    assert (both["scale"]["total"][0], both["negate"]["minus"][1]) == (10, -2)
    one = fleet.predict_all(["scale", "negate", "Not a name"], [1, 2, 3, 4])
    assert one["scale"]["total"][0] == 10
    assert isinstance(one["negate"], BadRequest)
    assert isinstance(one["Not a name"], BadRequest)


@on_both_servers
def test_models_tells_signature_labels_and_workers(serve, fleet):
    worker = serve()
    info = wait_until(lambda: (info := fleet.models()["scale"]).workers and info)
    assert info.inputs["x"] == TensorSpec("float32", (4,))
    assert info.labels == {"current": 0, "previous": 0, "latest": 0}
    worker.stop()
    assert not fleet.info("scale").workers


@pytest.mark.parametrize("how", ["predict", "submit"])
def test_an_unanswered_call_says_why(serve, fleet, how):
    def call(client, model):
        out = getattr(client, how)(model, [1, 2, 3, 4], timeout=0.3)
        return out.result() if how == "submit" else out

    serve().stop()
    with pytest.raises(UnknownModel, match="no worker is serving 'scal'; known: scale"):
        call(fleet, "scal")
    with pytest.raises(Unavailable, match="plyfleet status --model scale"):
        call(fleet, "scale")
    nowhere = Client(f"redis://:hunter2@127.0.0.1:{free_port()}")
    with nowhere, pytest.raises(Unavailable, match="cannot reach Redis") as failure:
        call(nowhere, "scale")
    assert "hunter2" not in f"{failure.value} {nowhere!r}"


def test_a_call_waits_for_a_worker_that_is_not_there_yet(serve, fleet):
    x = rows(2)
    early = fleet.submit("scale", x)
    blocking = ThreadPoolExecutor(1).submit(fleet.predict, "scale", x.copy())
    x[:] = 0  # a submitted call has its own copy
    serve()
    np.testing.assert_array_equal(early.result()["y"], rows(2))
    np.testing.assert_array_equal(blocking.result()["y"], rows(2))


def test_namespaces_keep_fleets_apart(serve, server):
    serve()
    with Transport(server.url, "other") as transport, Client(namespace="other") as other:
        assert other.models() == {}
        worker = ThreadWorker(transport, [FactorySource("scale", Negate)])
        assert other.predict("scale", [1, 2])["minus"].tolist() == [-1, -2]
        worker.stop()


def reads_and_connections(server):
    stats = server.redis.info("stats")
    return np.array([stats["total_reads_processed"], stats["total_connections_received"]])


def test_a_lone_call_is_one_write(serve, fleet, monkeypatch):
    serve()
    fleet.predict("scale", rows(1))
    ours, writes, send = fleet._direct["scale"].lines[0].link.fileno(), [], socket.socket.send

    def counted(self, data):
        writes.extend([data] * (self.fileno() == ours))
        return send(self, data)

    monkeypatch.setattr(socket.socket, "send", counted)
    for _ in range(20):
        fleet.predict("scale", rows(1))
    assert len(writes) == 20


def test_two_thousand_tasks_share_few_connections_and_writes(serve, server):
    serve()

    async def main():
        async with AsyncClient(timeout=60) as fleet:
            return await asyncio.gather(*(fleet.predict("scale", row) for row in rows(2000)))

    before = reads_and_connections(server)
    outs = asyncio.run(main())
    reads, connections = reads_and_connections(server) - before
    np.testing.assert_array_equal([out["y"] for out in outs], rows(2000))
    assert connections < 10
    assert reads < 1000


@on_both_servers
def test_threads_and_futures_each_get_their_own_rows(serve, fleet):
    serve()
    x = rows(400)
    futures = [fleet.submit("scale", row) for row in x]
    with ThreadPoolExecutor(16) as pool:
        threaded = list(pool.map(lambda row: fleet.predict("scale", row)["y"], x))
    np.testing.assert_array_equal(threaded, x)
    np.testing.assert_array_equal([future.result()["y"] for future in futures], x)


def ask(client, seed):
    futures = [client.submit("scale", row) for row in rows(20, seed)]
    lone = client.predict("scale", rows(20, seed))["y"]
    return np.array_equal([f.result()["y"] for f in futures], lone) and lone.tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_used_client_survives_fork_and_pickling(serve, fleet):
    serve()
    assert ask(fleet, 0) == rows(20).tolist()
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: exit(ask(fleet, 1) != rows(20, 1).tolist()))
    child.start()
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert list(pool.map(ask, [fleet] * 4, range(4))) == [
            rows(20, s).tolist() for s in range(4)
        ]
    child.join()
    assert child.exitcode == 0
    assert ask(fleet, 5) == rows(20, 5).tolist()
    assert pickle.loads(pickle.dumps(fleet)).timeout == fleet.timeout


def test_closing_fails_what_is_unanswered_and_the_client_can_be_used_again(serve, fleet):
    waiting = fleet.submit("scale", rows(1))
    fleet.close()
    with pytest.raises(Unavailable, match="closed"):
        waiting.result(10)
    serve()
    assert fleet.submit("scale", [1, 2, 3, 4]).result()["total"][0] == 10


@on_both_servers
def test_the_async_client_has_the_same_methods_and_outlives_its_loop(serve, server):
    serve()
    fleet = AsyncClient(timeout=30)

    async def main():
        started = fleet.submit("scale", rows(2), select={"y": [[1], [2]]}, priority="low")
        everyone = await fleet.predict_all(None, rows(2))
        await fleet.push_episode("scale", Episode(rows(2), [0, 1], [1, -1]))
        with pytest.raises(BadRequest):
            await fleet.predict("scale", [1])
        assert (await started)["y"][1] == everyone["scale"]["y"][1, 2]
        return (await fleet.models())["scale"].episode_backlog

    assert [asyncio.run(main()), asyncio.run(main())] == [1, 2]


def test_waiting_inside_a_callback_is_an_error_and_not_a_deadlock(serve, fleet):
    inner = []
    outer = fleet.submit("scale", rows(1))
    outer.add_done_callback(lambda _: inner.append(fleet.predict_all(["scale"], rows(1))["scale"]))
    serve()
    assert "callback cannot wait" in str(wait_until(lambda: inner)[0])
    assert fleet.submit("scale", [1, 2, 3, 4]).result()["total"] == 10
