from dataclasses import replace

import pytest
from ai_edge_litert.schema_py_generated import ModelT

from workers.games import load_game
from workers.models.formats.stamps import write_stamp
from workers.models.formats.tflite import serialize
from workers.models.formats.weights import unpack
from workers.models.resnet.residual import Residual
from workers.models.resnet.residual_litert import build_litert


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Writes a small untrained network's .tflite, as `export` would but with no TensorFlow."""

    def write(name):
        game, path = load_game(name), tmp_path_factory.mktemp("exported") / "best.tflite"
        network = replace(Residual.for_game(game), blocks=1, filters=8)
        model = ModelT.InitFromPackedBuf(build_litert(network, unpack(network.seed(0))))
        model.description = write_stamp(network.manifest(game.name))
        path.write_bytes(serialize(model))
        return str(path)

    return write
