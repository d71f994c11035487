"""Whatever the graph, and whoever else is calling, a reply is what onnxruntime gives alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from broker import ModelError
from tests.models.rows.generated import Builder, open_session
from workers.models.rows.onnx_graph import analyse


def requests(seed, count):
    random = np.random.default_rng(seed)
    shapes = [
        (random.choice([1, 1, 2, 3, 9]), random.choice([2, 2, 2, 3]), 4) for _ in range(count)
    ]
    return [(random.normal(size=s) * random.choice([1, 1, 100])).astype("f4") for s in shapes]


def own_answer(session, x):
    try:
        return session.run(None, {"x": x})[0]
    except Exception:
        return None


def assert_same(got, wanted):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max(initial=1))


def check_proof(seed):
    """Whether the graph was proved, with no probe to catch a wrong proof."""
    content = Builder(seed).grow(1 + seed % 4)
    if analyse(onnx.load_model_from_string(content), {"x": (-1, -1, 4)}).why_alone:
        return False
    session = open_session(content)
    for x in requests(seed, 8):
        alone = [own_answer(session, row[None]) for row in x]
        if (together := own_answer(session, x)) is not None:
            assert len(together) == len(x), f"seed {seed}"
            assert_same(together, np.concatenate(alone))
    return True


def test_rows_that_are_proved_independent_are():
    assert 100 < sum(map(check_proof, range(400))) < 300


def test_every_reply_is_the_runtimes_own(serve, source, fleet, tmp_path):
    sessions, sources = {}, []
    for seed in range(1000, 1024):
        (tmp_path / f"{seed}.onnx").write_bytes(content := Builder(seed).grow(1 + seed % 3))
        sessions[f"m{seed}"] = open_session(content)
        sources.append(source(f"m{seed}", str(tmp_path / f"{seed}.onnx"), max_batch=8))
    worker = serve(sources)

    def call(model, seed):
        inputs = requests(seed, 6)
        for x, future in zip(inputs, [fleet.submit(model, x) for x in inputs], strict=True):
            if (wanted := own_answer(sessions[model], x)) is None:
                with pytest.raises(ModelError):
                    future.result()
            else:
                assert_same(future.result()["y"], wanted)

    with ThreadPoolExecutor(8) as callers:
        for model in sessions:
            list(callers.map(call, [model] * 8, range(8)))
    batched = [
        server.counters for server in worker.worker.servers if fleet.info(server.name).batched
    ]
    assert 5 < len(batched) < 19
    assert any(counters.batches < counters.requests for counters in batched)
