"""The built-in network, served by TensorFlow and trained by `plyfleet trainer`."""

from benchmarks.gpu.task import BOARDS, EPISODE, MODEL, NETWORK, STEPS
from workers.models.formats.weights import set_weights, unpack
from workers.models.resnet.residual_keras import build_keras
from workers.models.resnet.residual_numpy import forward
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.gpus import find_gpus
from workers.training.replicas import LEAST_ROWS

tf = load_tensorflow()
HAS_CUDA, TRAINS = tf.test.is_built_with_gpu_support(), True


def source(fleet):
    manifest, weights = NETWORK.manifest(None), NETWORK.seed(0)
    fleet.registry.register(manifest, weights, manifest.digest(weights))
    return [f"--model={MODEL}", "--runtime=tensorflow"]


def on_cpu(fleet, version):
    weights = fleet.registry.weights(fleet.registry.catalog().resolve(version))
    return forward(NETWORK, unpack(weights), BOARDS)


def bare(device, boards, places):
    set_weights(network := build_keras(NETWORK), NETWORK.seed(0))

    @tf.function(jit_compile=device == "gpu", autograph=False)
    def run(boards, places):
        outputs = network(boards)
        return tf.gather(tf.reshape(outputs["policy"], [-1]), places), outputs["value"]

    return lambda: [output.numpy() for output in run(tf.constant(boards), tf.constant(places))]


def next_version(fleet, device):
    """With a batch that is large enough for every GPU."""
    size = LEAST_ROWS * max(1, len(find_gpus().names))
    options = (f"--steps={STEPS}", f"--batch-size={size}", "--episodes-per-round=1")
    fleet.client.push_episode(MODEL, EPISODE)
    fleet.start("trainer", f"--model={MODEL}", f"--device={device}", *options)
