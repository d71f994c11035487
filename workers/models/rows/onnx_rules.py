"""The ONNX operators that are known to keep rows apart, and when they do."""

import operator
from collections.abc import Sequence

from onnx import TensorProto

from workers.models.rows import rules
from workers.models.rows.facts import ONE, ZERO, Fact, Mixed, Size, constant, holding, product
from workers.models.rows.nodes import Node, Rule, table
from workers.models.rows.rules import along, arithmetic, contract, einsum, elementwise, on_numbers

_WIDE = (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE)
_FIRST_SINGLE_AXIS_SOFTMAX = 13


def _from_axis(x: Fact, axis: int) -> Fact:
    return along(x, range(axis % x.rank, x.rank))


def _images(n: Node) -> Fact:
    return along(n[0], range(1, n[0].rank), resized=True)


def _softmax(n: Node) -> Fact:
    if n.get("opset") < _FIRST_SINGLE_AXIS_SOFTMAX:
        return _from_axis(n[0], n.get("axis", 1))
    return along(n[0], [n.get("axis", -1)])


def _reduction(n: Node) -> tuple[Fact, Sequence[int], bool]:
    axes = n.ints(1, "axes") or ([] if n.get("noop_with_empty_axes") else range(n[0].rank))
    return n[0], axes, bool(n.get("keepdims", 1))


def _batch_norm(n: Node) -> Fact:
    if n.get("training_mode") or len(n.static) > 1:
        raise Mixed
    return along(n[0], [1] if n[0].rank > 1 else [])


def _quantize(n: Node) -> Fact:
    per_tensor = product(n.inputs[1].sizes) == ONE
    if n.get("block_size") and not n[0].is_shared:
        raise Mixed
    return along(n[0], [] if per_tensor else [n.get("axis", 1)])


def _quantized_matmul(a: Fact, b: Fact, of_rows: Sequence[Fact | None]) -> Fact:
    """The left side's scales and zero points may be one for each of its rows."""
    if any(product(fact.sizes) != ONE for fact in of_rows if fact):
        raise Mixed
    return rules.matmul(a, b)


def _gemm(n: Node) -> Fact:
    return elementwise(rules.matmul(n[0], n[1], n.get("transA"), n.get("transB")), *n.given(2))


def _reshape(n: Node) -> Fact:
    copies = not n.get("allowzero")
    target = [n[0].sizes[a] if s == ZERO and copies else s for a, s in enumerate(n[1].values)]
    return rules.reshape(n[0], target)


def _flatten(n: Node) -> Fact:
    sizes, axis = n[0].sizes, n.get("axis", 1)
    return rules.reshape(n[0], [product(sizes[:axis]), product(sizes[axis:])])


def _slice(n: Node) -> Fact:
    starts, ends = (
        n[place].values if n.has(place) else constant(n.get(name)).values
        for place, name in ((1, "starts"), (2, "ends"))
    )
    steps = n[4].values if n.has(4) else [ONE] * len(starts)
    key = [slice(None)] * n[0].rank
    for axis, *bounds in zip(
        n.ints(3, "axes") or range(len(starts)), starts, ends, steps, strict=True
    ):
        key[axis] = slice(*bounds)
    return rules.index(n[0], key)


def _split(n: Node) -> list[Fact]:
    return [along(n[0], [n.get("axis", 0)], resized=True) for _ in n.static]


def _pad(n: Node) -> Fact:
    pads = n[1].values if n.has(1) else constant(n.get("pads")).values
    margins, half = [(ZERO, ZERO)] * n[0].rank, len(pads) // 2
    for axis, *margin in zip(n.ints(3) or range(half), pads[:half], pads[half:], strict=True):
        margins[axis] = (margin[0], margin[1])
    return rules.pad(n[0], margins)


def _resize(n: Node) -> Fact:
    x, wanted, by_size = n[0], n.given()[-1].values, n.has(3)
    if n.get("keep_aspect_ratio_policy", b"stretch") != b"stretch" or b"crop" in n.get(
        "coordinate_transformation_mode", b""
    ):
        raise Mixed
    asked = zip(n.get("axes") or range(x.rank), wanted, strict=True)
    changed = {a: size for a, size in asked if size != (x.sizes[a] if by_size else ONE)}
    if any(size.has_rows for size in changed.values()):
        raise Mixed
    return along(x, changed, resized=True)


def _gather_elements(n: Node) -> Fact:
    """The indices' own length decides how much is read along the other axes."""
    axis, labels = n.get("axis", 0) % n[0].rank, list(range(n[0].rank))
    contract(labels, (n[0], [(a,) if a == axis else a for a in labels]), (n[1], labels))
    if n[1].axis is None and n[0].axis is not None:
        raise Mixed
    return elementwise(n[1])


def _recurrent(n: Node) -> list[Fact]:
    steps, state, out = ("bti", "bdh", "btdh") if n.get("layout") else ("tbi", "dbh", "tdbh")
    labels = {0: steps, 4: "b", 5: state, 6: state}
    operands = [(n[place], names) for place, names in labels.items() if n.has(place)]
    fixed = {"d": Size(2 if n.get("direction") == b"bidirectional" else 1)}
    fixed["h"] = Size(n.get("hidden_size"))
    return [contract([fixed.get(a, a) for a in axes], *operands) for axes in (out, state, state)]


def _attention(n: Node) -> Fact:
    along(n[0], range(1, n[0].rank))  # a query's place decides its head, and which keys it sees
    operands = [
        (x, ["b", *((p, a) for a in range(1, x.rank))]) for p, x in enumerate(n.given(0, 3))
    ]
    masks = [(mask, "bhqk"[4 - mask.rank :]) for mask in n.given(3, 4)]
    return contract([*operands[0][1][:-1], "v"], *operands, *masks)


def _features(*shapes: str) -> Rule:
    """A classical model's. They take an input of rank 1 for the features of a single row."""
    return lambda n: [contract(shape, (along(n[0], [-1]), "bf")) for shape in shapes]


def _regressor(n: Node) -> Fact:
    return contract(["b", Size(n.get("targets") or n.get("n_targets") or 1)], (n[0], "bf"))


def _pick_features(n: Node) -> Fact:
    if n[0].rank == 1:
        return rules.gather(n[0], rules.reshape(n[1], [ONE, Size(-1)]), 0)
    return rules.gather(n[0], rules.reshape(n[1], [Size(-1)]), -1)


_STANDARD: dict[str, Rule] = {
    """Abs Acos Acosh And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log
    Max Mean Min Mish Or PRelu Pow Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign
    Sin Sinh Softplus Softsign Sqrt StringConcat Sum Swish Tan Tanh ThresholdedRelu Xor
    GreaterOrEqual LessOrEqual""": lambda n: elementwise(*n.given()),
    "Add": lambda n: arithmetic(on_numbers(operator.add), *n.given()),
    "Sub": lambda n: arithmetic(on_numbers(operator.sub), *n.given()),
    "Mod": lambda n: (
        elementwise(*n.given())
        if n.get("fmod")
        else arithmetic(on_numbers(operator.mod), *n.given())
    ),
    "Neg": lambda n: arithmetic(on_numbers(operator.neg), n[0]),
    "Not": lambda n: arithmetic(on_numbers(operator.not_), n[0]),
    "Less": lambda n: arithmetic(on_numbers(operator.lt), *n.given()),
    "Greater": lambda n: arithmetic(on_numbers(operator.gt), *n.given()),
    "Mul": lambda n: arithmetic(operator.mul, *n.given()),
    "Div": lambda n: arithmetic(Size.over, *n.given()),
    "Equal": lambda n: arithmetic(rules.equal, *n.given()),
    "Where": lambda n: arithmetic(rules.choose, *n.given()),
    "Cast": lambda n: (
        arithmetic(rules.whole_number, n[0]) if n.get("to") in _WIDE else elementwise(n[0])
    ),
    "CastLike": lambda n: elementwise(n.given()[0]),
    "Identity": lambda n: n[0],
    "Dropout": lambda n: [elementwise(n[0])] * 2,
    "QuantizeLinear DequantizeLinear": _quantize,
    "MatMul": lambda n: rules.matmul(n[0], n[1]),
    "MatMulInteger": lambda n: _quantized_matmul(n[0], n[1], n.inputs[2:3]),
    "QLinearMatMul": lambda n: _quantized_matmul(n[0], n[3], [*n.inputs[1:3], *n.inputs[6:]]),
    "Gemm": _gemm,
    "Einsum": lambda n: einsum(n.get("equation").decode(), *n.given()),
    """AveragePool Conv ConvInteger ConvTranspose DepthToSpace LpPool MaxPool QLinearConv
    SpaceToDepth""": _images,
    "GlobalAveragePool GlobalLpPool GlobalMaxPool": lambda n: rules.reduce(
        n[0], range(2, n[0].rank), True
    ),
    "GridSample": lambda n: contract("bcyx", (n[0], "bchw"), (n[1], "byxz")),
    "Resize Upsample": _resize,
    "BatchNormalization": _batch_norm,
    "GroupNormalization InstanceNormalization LRN": lambda n: _from_axis(n[0], 1),
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": lambda n: elementwise(
        _from_axis(n[0], n.get("axis", -1)), *n.given(1)
    ),
    "LpNormalization": lambda n: along(n[0], [n.get("axis", -1)]),
    "MeanVarianceNormalization": lambda n: along(n[0], n.get("axes", (0, 2, 3))),
    "Hardmax LogSoftmax Softmax": _softmax,
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum
    ReduceSumSquare""": lambda n: rules.reduce(*_reduction(n)),
    "ReduceProd": lambda n: rules.reduce_product(*_reduction(n)),
    "ArgMax ArgMin": lambda n: rules.reduce(n[0], [n.get("axis", 0)], n.get("keepdims", 1)),
    "TopK": lambda n: [along(n[0], [n.get("axis", -1)], resized=True)] * 2,
    "CumSum": lambda n: along(n[0], n.ints(1)),
    "ReverseSequence": lambda n: rules.reverse_each(
        n[0], n[1], n.get("time_axis", 0), n.get("batch_axis", 1)
    ),
    "Trilu": lambda n: along(n[0], [-2, -1]),
    "GRU LSTM RNN": _recurrent,
    "Attention": _attention,
    "Shape": lambda n: holding(n[0].sizes[n.get("start") : n.get("end")]),
    "Size": lambda n: holding(product(n[0].sizes)),
    "ConstantOfShape": lambda n: rules.fill(n[0].values, n.get("value", constant(0))),
    "Range": lambda n: rules.count_up(*n.given()),
    "Expand": lambda n: elementwise(n[0], Fact(tuple(n[1].values))),
    "Tile": lambda n: rules.tile(n[0], n[1].values),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda n: rules.squeeze(n[0], n.ints(1, "axes")),
    "Unsqueeze": lambda n: rules.unsqueeze(n[0], n.ints(1, "axes")),
    "Transpose": lambda n: rules.transpose(n[0], n.get("perm") or range(n[0].rank)[::-1]),
    "Concat": lambda n: rules.concat(n.given(), n.get("axis")),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": lambda n: rules.gather(n[0], n[1], n.get("axis", 0)),
    "GatherElements": _gather_elements,
    "OneHot": lambda n: rules.repeat(n[0], n.get("axis", -1)),
}

_CLASSICAL: dict[str, Rule] = {
    "Binarizer CategoryMapper LabelEncoder": lambda n: elementwise(n[0]),
    "Imputer Normalizer Scaler ZipMap": _features("bf"),
    "LinearClassifier SVMClassifier TreeEnsembleClassifier": _features("b", "bc"),
    "LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor": _regressor,
    "OneHotEncoder": lambda n: rules.repeat(n[0], -1),
    "ArrayFeatureExtractor": _pick_features,
    "FeatureVectorizer": lambda n: contract("bc", *((x, "bf") for x in n.given())),
}

_FUSED: dict[str, Rule] = {
    "BiasGelu FastGelu Gelu QuickGelu QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid": (
        lambda n: elementwise(*n.given())
    ),
    "QuantizeLinear DequantizeLinear": _quantize,
    "FusedGemm": _gemm,
    "QGemm": lambda n: elementwise(
        rules.matmul(n[0], n[3], n.get("transA"), n.get("transB")), *n.given(6, 7)
    ),
    "FusedConv QLinearAveragePool QLinearGlobalAveragePool": _images,
    "MatMulNBits": lambda n: along(n[0], [-1], resized=True),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": lambda n: along(
        elementwise(*n.given()), [-1]
    ),
}

RULES = {"": table(_STANDARD), "ai.onnx.ml": table(_CLASSICAL), "com.microsoft": table(_FUSED)}
"""By domain."""
