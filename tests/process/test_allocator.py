import platform

from tests.support.needs import needs

MODEL = """
import resource

import numpy as np

from workers import Model, TensorSpec


class Layers(Model):
    inputs, outputs = {"x": TensorSpec("float32", ())}, {"faults": TensorSpec("int64", ())}

    def predict(self, batch):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        activations = [np.ones(1 << 20, np.uint8) for _ in range(16)]
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
        return {"faults": [faults] * len(batch["x"])}
"""


@needs(platform.libc_ver()[0] == "glibc", "glibc")
def test_a_batch_finds_the_memory_that_the_last_one_freed(plyfleet, fleet, tmp_path):
    (tmp_path / "layers.py").write_text(MODEL)
    plyfleet.start("worker", "--model", "layers=layers.py:Layers").wait_for("serving version")
    faults = [fleet.predict("layers", 0.0)["faults"] for _ in range(8)]
    assert sum(faults[3:]) < 1000, faults
