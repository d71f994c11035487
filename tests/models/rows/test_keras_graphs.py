"""Which Keras graphs are batched, as traced here and as exported to a SavedModel."""

import pytest

from workers.models.formats import graphs
from workers.models.runtimes.backend import load_keras
from workers.models.runtimes.options import RuntimeOptions
from workers.models.runtimes.saved_model import SavedModel
from workers.models.runtimes.traced import TracedGraph

keras = load_keras()
L, ops = keras.layers, keras.ops


def chain(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def residual(x):
    y = chain(x, L.ZeroPadding2D(), L.Conv2D(4, 3), L.BatchNormalization(), L.ReLU())
    gate = chain(y, L.GlobalAveragePooling2D(keepdims=True), L.Dense(4, "sigmoid"))
    return chain(x + y * gate, L.MaxPooling2D(), L.GlobalMaxPooling2D(), L.Dense(2, "softmax"))


def images(x):
    y = chain(
        x, L.SeparableConv2D(4, 3), L.Conv2DTranspose(2, 2), L.UpSampling2D(), L.Cropping2D(1)
    )
    y = chain(y, L.Conv2D(4, 2, dilation_rate=2), L.GroupNormalization(2), L.Resizing(4, 4))
    return chain(y, L.Permute((3, 1, 2)), L.Reshape((4, -1)), L.Flatten())


def words(x):
    y = chain(ops.cast(x, "int32"), L.Embedding(5, 3, mask_zero=True))
    return chain(y, L.Bidirectional(L.LSTM(2, return_sequences=True)), L.GRU(2))


def transformer(x):
    y = L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)
    return chain(x + y, L.LayerNormalization(), L.Dense(3, "gelu"), L.GlobalAveragePooling1D())


def signals(x):
    y = chain(x, L.Conv1D(2, 2, padding="causal", dilation_rate=2), L.TimeDistributed(L.Dense(2)))
    return chain(y, L.SimpleRNN(2), L.RepeatVector(3), L.LSTM(2))


def features(x):
    y = chain(x, L.Normalization(mean=1, variance=2), L.Dense(4), L.PReLU(), L.Dropout(0.5))
    return L.Concatenate()([y[:, :2], L.Dot(1, normalize=True)([y, y]), ops.split(y, 2, -1)[1]])


APART = [
    ((3,), features),
    ((None, None, 4), residual),
    ((8, 8, 2), images),
    ((None,), words),
    ((None, 4), transformer),
    ((5, 3), signals),
]
MIXED = {
    "Mean": lambda x: x - ops.mean(x, axis=0),
    "Max": lambda x: x / ops.maximum(ops.max(x), 100),
    "Softmax|Transpose": lambda x: ops.softmax(x, axis=0),
    "Cumsum": lambda x: ops.cumsum(x, axis=0),
    "Reverse": lambda x: ops.flip(x, axis=0),
    "MatMul": lambda x: ops.matmul(ops.matmul(x, ops.transpose(x)), x),
    "StridedSlice": lambda x: x + x[0],
    "first axis": lambda x: ops.reshape(x, (-1, 1)),
    "random": lambda x: L.GaussianNoise(1.0)(x, training=True),
    "While": lambda x: L.GRU(2, return_sequences=True)(ops.expand_dims(x, 0))[0],
}


def traced(shape, build):
    x = keras.Input(shape)
    model = keras.Model(x, build(x))
    return model, TracedGraph(model, graphs.signature_of(model, None)).verdict


@pytest.mark.parametrize(("shape", "build"), APART, ids=[build.__name__ for _, build in APART])
def test_ordinary_networks_are_batched(shape, build, tmp_path):
    model, verdict = traced(shape, build)
    assert verdict.why_alone is None
    model.export(tmp_path / "saved", verbose=False)
    saved = SavedModel(tmp_path / "saved", None, RuntimeOptions())
    served = saved.model(saved.signature(None))
    served.setup()
    assert served.why_alone is None


@pytest.mark.parametrize("blamed", MIXED)
def test_the_operation_that_mixes_rows_is_named(blamed):
    why = traced((2,), MIXED[blamed])[1].why_alone
    assert any(word in why for word in blamed.split("|")), why
