"""A class's version follows the files that it loads."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

from broker import ModelError
from tests.models.builders import load_current, scaling_onnx
from tests.support.needs import on_linux
from workers.models.runtimes.backend import load_tensorflow
from workers.models.sources.loaded_files import LoadedFiles

ONES = {"x": np.ones((1, 3), "f4")}
CLASS = """
import json, os
from pathlib import Path
import numpy as np, onnxruntime, safetensors
from workers import Model, TensorSpec

HERE = Path(__file__).parent
{top}

class Scale(Model):
    inputs = {{"x": TensorSpec("float32", (3,))}}
    outputs = {{"y": TensorSpec("float32", (3,))}}

    def setup(self):
        with open(HERE / "log.txt", "a") as log:
            log.write(f"started in {{HERE}}")
        self.factor = {load}

    def predict(self, batch):
        return {{"y": batch["x"] * self.factor}}
"""
LOADERS = {
    "python": ("", "np.load(HERE / 'k.npy')"),
    "at import": ("K = np.load(HERE / 'k.npy')", "K"),
    "rust": (
        "",
        "safetensors.safe_open(os.path.join(HERE, 'k.safetensors'), 'np').get_tensor('k')",
    ),
    "c++": (
        "ONES = {'x': np.ones((1, 3), 'f4')}",
        "onnxruntime.InferenceSession(f'{HERE}/k.onnx').run(None, ONES)[0]",
    ),
    "weights beside the file": (
        "ONES = {'x': np.ones((1, 3), 'f4')}",
        "onnxruntime.InferenceSession(f'{HERE}/split.onnx').run(None, ONES)[0]",
    ),
    "another thread": (
        "from concurrent.futures import ThreadPoolExecutor",
        "ThreadPoolExecutor().submit(lambda: np.load(HERE / 'k.npy')).result()",
    ),
}


def write(folder, factor, top, load):
    folder.mkdir(exist_ok=True)
    np.save(folder / "k.npy", np.full(3, factor, "f4"))
    safetensors.numpy.save_file({"k": np.full(3, factor, "f4")}, folder / "k.safetensors")
    scaling_onnx(folder / "k.onnx", factor)
    beside = {"save_as_external_data": True, "location": "split.data", "size_threshold": 0}
    scaling_onnx(folder / "split.onnx", factor, **beside)
    (folder / "scale.py").write_text(CLASS.format(top=top, load=load))
    return f"{folder}/scale.py:Scale"


@pytest.mark.parametrize("loader", LOADERS)
def test_other_weights_are_another_version_and_a_copy_is_not(source, registry, tmp_path, loader):
    def version(folder, factor):
        opened = source("net", write(tmp_path / folder, factor, *LOADERS[loader]))
        assert load_current(opened, registry()).predict(ONES)["y"][0, 0] == factor
        return opened.default_version(registry().catalog()).number

    assert [version("a", 2), version("copy", 2), version("b", 3)] == [0, 0, 1]


def test_a_saved_model_that_a_class_loads_counts_whole(tmp_path):
    tf = load_tensorflow()
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, tmp_path)
    with (files := LoadedFiles()).watch():
        tf.saved_model.load(tmp_path)
    assert files.paths() >= {tmp_path / "saved_model.pb", *tmp_path.glob("variables/*")}


def test_a_version_is_not_loaded_again_from_other_weights(source, registry, tmp_path):
    opened = source("net", write(tmp_path, 2, *LOADERS["python"]))
    model = load_current(opened, registry())
    np.save(tmp_path / "k.npy", np.full(3, 5, "f4"))
    assert model.predict(ONES)["y"][0, 0] == 2
    with pytest.raises(ModelError, match="files have changed"):
        load_current(opened, registry())


@on_linux  # which alone lists a process's mapped files
def test_a_mapped_file_may_be_replaced_but_not_overwritten(source, registry, tmp_path):
    mapping = ("", "np.load(HERE / 'k.npy', mmap_mode='r')")
    kept, broken = (
        load_current(source("net", write(tmp_path / name, 2, *mapping)), registry())
        for name in "ab"
    )
    np.save(tmp_path / "new.npy", np.full(3, 5, "f4"))
    shutil.move(tmp_path / "new.npy", tmp_path / "a/k.npy")
    assert kept.predict(ONES)["y"][0, 0] == 2
    (tmp_path / "b/k.npy").write_bytes(b"")
    with pytest.raises(ModelError, match=r"k\.npy was overwritten"):
        broken.predict(ONES)
