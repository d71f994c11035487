"""A user's Keras graph as ONNX, by the converter that Keras's own export uses."""

import logging
from typing import Any

import numpy as np

from broker.wire.signature import Signature
from workers.models.formats import graphs
from workers.models.formats.onnx_file import OPSET
from workers.models.runtimes.backend import load_tensorflow
from workers.models.runtimes.noise import without_chatter


def convert_to_onnx(model: Any, signature: Signature) -> bytes:
    """With the signature's names, in its order."""
    tf = load_tensorflow()
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # what it cannot convert, does not load
    specs = [
        tf.TensorSpec(spec.shape, spec.dtype, f"input_{place}")
        for place, spec in enumerate(graphs.tensor_specs(signature.inputs))
    ]
    function = tf.function(lambda *inputs: graphs.call(model, inputs), autograph=False)
    with without_chatter():
        converted, _ = tf2onnx.convert.from_function(
            function, specs, opset=OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
    graph = converted.graph
    ends, wanted = (
        (*graph.input, *graph.output),
        (*signature.inputs.items(), *signature.outputs.items()),
    )
    names = {end.name: name for end, (name, _) in zip(ends, wanted, strict=True)}
    _rename(graph, names)
    for end, (_, spec) in zip(ends, wanted, strict=True):  # it may have lost track of the shapes
        axes = end.type.tensor_type.shape.dim
        del axes[:]
        for size in ("rows", *spec.shape)[spec.whole :]:
            axes.add(**{"dim_param" if size == "rows" else "dim_value": size} if size != -1 else {})
    return bytes(converted.SerializeToString())


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """As 1 - erf. GELU is made of it, and tf2onnx lacks it."""
    from tf2onnx.utils import make_name, map_onnx_to_numpy_type

    dtype = map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
    one, erf = (
        graph.make_const(make_name("one"), np.ones((), dtype)),
        graph.make_node("Erf", node.input[:]),
    )
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _rename(graph: Any, names: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
