import time

import tensorflow as tf

from tests.monitoring.gated import wait_while
from workers import Algorithm


class Gated(Algorithm):
    """Slow to trace, and its steps stop inside TensorFlow while the file `stuck` is there."""

    def loss(self, batch, outputs):
        time.sleep(3)
        tf.numpy_function(lambda: wait_while("stuck"), [], [])
        return {'a "b"\\\n{c}': (outputs.value - 2) ** 2}
