"""Random ONNX graphs from an (N, L, 4) input, of operations on any axis, the rows' included."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """Each step is tried on batches of several sizes, and taken back if onnxruntime refuses it."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.shapes = [], [], {"x": (3, 2, 4)}

    def grow(self, steps):
        last = "x"
        while len(self.shapes) <= steps:
            kept = len(self.nodes)
            name = self.pick(STEPS)(self, last, self.axis(last))
            try:
                session = open_session(self.model(name))
                shapes = [
                    session.run(None, {"x": np.ones((n, 2, 4), "f4")})[0].shape for n in (1, 3)
                ]
            except Exception:
                shapes = [()]
            if 0 < len(shapes[-1]) < 5 and all(0 < np.prod(shape) < 500 for shape in shapes):
                self.shapes[last := name] = shapes[-1]
            else:
                del self.nodes[kept:]
        return self.model(last, len(self.shapes[last]))

    def model(self, output, rank=None):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", "L", 4])
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, rank and [None] * rank)
        nodes = [*self.nodes, helper.make_node("Identity", [output], ["y"])]
        graph = helper.make_graph(nodes, "generated", [x], [y], self.constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
        return model.SerializeToString()

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"{kind}{len(self.nodes)}_{place}" for place in range(outputs)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, x):
        rank = len(self.shapes[x])
        return int(self.random.integers(rank)) - rank * self.pick([0, 1])

    def earlier(self):
        return self.pick(list(self.shapes))

    def weights(self, *shape):
        return self.random.normal(size=shape).astype("f4")

    def length(self, x=None):
        x = x or self.earlier()
        return self.op("Gather", self.op("Shape", x), [self.axis(x)])

    def shape(self, *spare):
        sizes = [self.pick([self.length(), self.length("x"), [self.pick(spare)]]) for _ in range(3)]
        return self.op("Concat", *sizes[: self.pick([2, 3])], axis=0)


def open_session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def order(b, x):
    return b.random.permutation(len(b.shapes[x])).tolist()


def there_and_back(b, x, axis):
    """Flattened, as exporters do around a dense layer, and restored in some order."""
    shape = b.op("Gather", b.op("Shape", x), b.pick([order(b, x), sorted(order(b, x))]))
    return b.op("Reshape", b.op("Sin", b.op("Flatten", x, axis=axis)), shape)


def turned(b, x, axis):
    perm = order(b, x)
    inside = b.op("Softmax", b.op("Transpose", x, perm=perm), axis=axis)
    return b.op("Transpose", inside, perm=np.argsort(perm).tolist())


def recurrent(b, x, axis):
    steps = b.op("Transpose", x, perm=b.pick([[1, 0, 2], [0, 1, 2]]))
    weights = b.weights(1, 4, b.shapes[x][-1]), b.weights(1, 4, 4)
    out = b.op("Squeeze", b.op("RNN", steps, *weights, hidden_size=4), [1])
    return b.op("Transpose", out, perm=b.pick([[1, 0, 2], [0, 1, 2]]))


def looped(b, x, axis):
    body = onnx.parser.parse_graph(
        f"""body (int64 i, bool go, float[] v) => (bool on, float[] w) {{
            on = Identity(go)  s = Softmax<axis = {axis}>(v)  w = Add(s, v) }}"""
    )
    count = b.op("Squeeze", b.pick([b.length(), [2]]))
    return b.op("Loop", count, True, x, body=body)


def branched(b, x, axis):
    yes, no = (
        onnx.parser.parse_graph(f"{name} () => (float[] {name}) {{ {name} = {kind}({x}) }}")
        for name, kind in ((f"yes{len(b.nodes)}", "Cos"), (f"no{len(b.nodes)}", "Sin"))
    )
    large = b.op("Greater", b.op("ReduceMax", x, keepdims=0), np.float32(50))
    return b.op(
        "If", b.pick([large, b.op("Greater", b.length(), [2])]), then_branch=yes, else_branch=no
    )


def tiled(b, x, axis):
    repeats = np.ones(len(b.shapes[x]), int)
    repeats[axis] = 2
    return b.op("Split", b.op("Tile", x, repeats), axis=b.axis(x), num_outputs=2, outputs=2)[1]


def padded(b, x, axis):
    return b.op("Pad", x, b.pick([[1, -1], [0, 1], [0, 0]]), np.float32(0), [axis])


def quantized(b, x, axis):
    return b.op("DequantizeLinear", *b.op("DynamicQuantizeLinear", x, outputs=3))


STEPS = [
    *(there_and_back, turned, recurrent, looped, branched, tiled, padded, quantized),
    lambda b, x, a: b.op(b.pick(["Tanh", "Relu", "Neg"]), x),
    lambda b, x, a: b.op(b.pick(["Add", "Max", "Sub"]), x, b.earlier()),
    lambda b, x, a: b.op("Mul", x, b.weights(*b.pick([[4], [1, 1, 4], [2, 1], [1, 1, 1, 1]]))),
    lambda b, x, a: b.op("MatMul", x, b.pick([b.weights(b.shapes[x][-1], 4), b.earlier()])),
    lambda b, x, a: b.op(
        "Einsum", x, b.earlier(), equation=b.pick(["abc,adc->abd", "abc,dbc->adb"])
    ),
    lambda b, x, a: b.op("Softmax", x, axis=a),
    lambda b, x, a: b.op("CumSum", x, a),
    lambda b, x, a: b.op("Trilu", x),
    lambda b, x, a: b.op(
        "LayerNormalization", b.op("Sin", x), np.float32([1]), axis=a, epsilon=1.0
    ),
    lambda b, x, a: b.op("Sub", x, b.op("ReduceMean", x, [a], keepdims=b.pick([0, 1, 1]))),
    lambda b, x, a: b.op("ReduceSum", x, [a], keepdims=b.pick([0, 1])),
    lambda b, x, a: b.op("TopK", x, [1], axis=a, outputs=2)[0],
    lambda b, x, a: b.op("Transpose", x, perm=order(b, x)),
    lambda b, x, a: b.op("Reshape", x, b.shape(-1, -1, 0, 2, 4)),
    lambda b, x, a: b.op("Reshape", x, b.pick([[-1, 8], [0, -1], [-1, 4], [-1, 2, 4], [2, -1]])),
    lambda b, x, a: b.op("Flatten", x, axis=a),
    lambda b, x, a: b.op("Unsqueeze", x, [a]),
    lambda b, x, a: b.op("Concat", x, b.earlier(), axis=a),
    lambda b, x, a: b.op("Slice", x, [b.pick([0, 1])], b.pick([[2**40], [2], b.length()]), [a]),
    lambda b, x, a: b.op("Slice", x, [-1], [-(2**40)], [a], [-1]),
    lambda b, x, a: b.op("Gather", x, b.pick([0, [0, -1]]), axis=a),
    lambda b, x, a: b.op(
        "GatherElements", x, b.op("ArgMin", b.op("Mul", x, np.float32(0)), axis=b.axis(x)), axis=a
    ),
    lambda b, x, a: b.op("Add", x, b.op("Expand", b.weights(1), b.shape(1))),
    lambda b, x, a: b.op("Mul", x, b.op("Cast", b.length(), to=TensorProto.FLOAT)),
    lambda b, x, a: b.op("Conv", x, b.weights(2, 2, 3), pads=[1, 1]),
]
