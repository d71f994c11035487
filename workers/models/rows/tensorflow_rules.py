"""The TensorFlow operations that are known to keep rows apart, and when they do."""

import operator
from typing import Any

from workers.models.rows import rules
from workers.models.rows.facts import (
    EMPTY_LIST,
    ONE,
    ROWS,
    Fact,
    Mixed,
    Size,
    declared,
    either,
    holding,
    product,
    unknown,
)
from workers.models.rows.nodes import Node, table
from workers.models.rows.rules import along, arithmetic, contract, elementwise, on_numbers

_WIDE = (1, 2, 3, 9)  # float32, float64, int32 and int64, as a GraphDef numbers them


def _images(n: Node) -> Fact:
    return along(n[0], range(1, n[0].rank), resized=True)


def _batch_norm(n: Node) -> Fact:
    if n.get("is_training"):
        raise Mixed
    return along(n[0], range(1, n[0].rank))


def _bias_add(n: Node) -> Fact:
    return along(n[0], [1 if n.get("data_format") == b"NCHW" else -1])


def _select(n: Node) -> Fact:
    """A condition of rank 1 goes with the first axis."""
    return contract(range(n[1].rank), *((x, range(x.rank)) for x in n.given()))


def _strided_slice(n: Node) -> Fact:
    key: list[Any] = []
    bounds = zip(n[1].values, n[2].values, n[3].values, strict=True)
    for place, (start, stop, step) in enumerate(bounds):
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        dots, new, shrink, from_start, to_end = (n.get(f"{m}_mask", 0) >> place & 1 for m in masks)
        part = slice(None if from_start else start, None if to_end else stop, step)
        key.append(... if dots else None if new else start if shrink else part)
    return rules.index(n[0], key)


def _slice(n: Node) -> Fact:
    key = []
    for start, length in zip(n[1].values, n[2].values, strict=True):
        if start.has_rows or (length.has_rows and start != Size(0)):
            raise Mixed
        stop = length if start == Size(0) else on_numbers(operator.add)(start, length) or unknown()
        key.append(slice(start, None if length == Size(-1) else stop))
    return rules.index(n[0], key)


def _unpack(n: Node) -> list[Fact]:
    before = [slice(None)] * (n.get("axis", 0) % n[0].rank)
    return [rules.index(n[0], [*before, Size(place)]) for place in range(len(n.static))]


def _pack(n: Node) -> Fact:
    axis = n.get("axis", 0)
    return rules.concat([rules.unsqueeze(x, [axis]) for x in n.given()], axis)


def _embedding(n: Node) -> Fact:
    """The table is a variable, whose shape only the result's tells."""
    if n.get("batch_dims") or n.static[0] is None:
        raise Mixed
    return rules.gather(declared([-1, *n.static[0][n[1].rank :]]), n[1], 0)


def _space_to_batch(n: Node) -> Fact:
    """A dilated convolution's first step, which puts each row's blocks a whole batch apart."""
    return rules.tile(_images(n), [Size(int(product(n[1].values))), *[ONE] * (n[0].rank - 1)])


def _batch_to_space(n: Node) -> Fact:
    x, blocks = _images(n), Size(int(product(n[1].values)))
    first, outer = x.sizes[0].over(blocks), x.outer.over(blocks)
    if not first or not outer or not first.over(ROWS):
        raise Mixed
    return Fact((first, *x.sizes[1:]), None, outer)


def _cudnn(n: Node) -> list[Fact]:
    steps = "tb" if n.get("time_major", True) else "bt"
    states = [(x, "lbh") for x in n.given(1, 3) if x.rank]
    operands = [(n[0], steps + "i"), *states, *((x, "b") for x in n.given(4))]
    return [contract(axes, *operands) for axes in (steps + "o", "lbh", "lbh")]


def _ignoring(place: int, n: Node) -> Node:
    """A list's operations are told its elements' shape, which adds nothing."""
    n.given(place, place + 1)
    return n


def _new_list(n: Node) -> Fact:
    _ignoring(0, n)
    return EMPTY_LIST


def _put(n: Node) -> Fact:
    if isinstance(joined := either(n[0], rules.repeat(n[-1], 0)), Mixed):
        raise joined
    return joined


RULES = table(
    {
        """Abs Acos Acosh AddN AsString Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor
        Bucketize Ceil CheckNumerics ClipByValue Cos Cosh DecodeBase64 Digamma Div DivNoNan Elu
        EncodeBase64 Erf Erfc Exp Expm1 FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Floor
        GreaterEqual Invert IsFinite IsInf IsNan LeakyRelu LeftShift LessEqual Lgamma Log Log1p
        LogicalAnd LogicalNot LogicalOr Maximum Minimum MulNoNan NotEqual OnesLike Pow RealDiv
        Reciprocal RegexFullMatch Relu Relu6 RightShift Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh
        Softplus Softsign Sqrt Square SquaredDifference StaticRegexFullMatch StaticRegexReplace
        StringJoin StringLength StringLower StringStrip StringToHashBucketFast
        StringToHashBucketStrong StringToNumber StringUpper Tan Tanh TruncateDiv TruncateMod Xdivy
        Xlog1py Xlogy ZerosLike""": lambda n: elementwise(*n.given()),
        "Add AddV2": lambda n: arithmetic(on_numbers(operator.add), *n.given()),
        "Sub": lambda n: arithmetic(on_numbers(operator.sub), *n.given()),
        "Neg": lambda n: arithmetic(on_numbers(operator.neg), n[0]),
        "FloorMod": lambda n: arithmetic(on_numbers(operator.mod), *n.given()),
        "Less": lambda n: arithmetic(on_numbers(operator.lt), *n.given()),
        "Greater": lambda n: arithmetic(on_numbers(operator.gt), *n.given()),
        "Mul": lambda n: arithmetic(operator.mul, *n.given()),
        "FloorDiv": lambda n: arithmetic(Size.over, *n.given()),
        "Equal": lambda n: arithmetic(rules.equal, *n.given()),
        "SelectV2": lambda n: arithmetic(rules.choose, *n.given()),
        "Select": _select,
        "Cast": lambda n: (
            arithmetic(rules.whole_number, n[0]) if n.get("DstT") in _WIDE else elementwise(n[0])
        ),
        """EnsureShape Identity IdentityN PlaceholderWithDefault PreventGradient Snapshot
        StopGradient""": lambda n: n.given(),
        "BiasAdd": _bias_add,
        "MatMul": lambda n: rules.matmul(n[0], n[1], n.get("transpose_a"), n.get("transpose_b")),
        "BatchMatMul BatchMatMulV2 BatchMatMulV3": lambda n: rules.matmul(
            n[0], n[1], n.get("adj_x"), n.get("adj_y")
        ),
        "Einsum": lambda n: rules.einsum(n.get("equation").decode(), *n.given()),
        """AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative MaxPool MaxPool3D
        ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate
        SpaceToDepth ExtractImagePatches""": _images,
        "Conv2DBackpropInput Conv3DBackpropInputV2": lambda n: elementwise(
            Fact(tuple(n[0].values)), along(n[2], range(1, n[2].rank), resized=True)
        ),
        "SpaceToBatchND": _space_to_batch,
        "BatchToSpaceND": _batch_to_space,
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": _batch_norm,
        "LRN LogSoftmax Softmax": lambda n: along(n[0], [-1]),
        "All Any EuclideanNorm Max Mean Min Sum": lambda n: rules.reduce(
            n[0], n.ints(1), n.get("keep_dims")
        ),
        "Prod": lambda n: rules.reduce_product(n[0], n.ints(1), n.get("keep_dims", False)),
        "ArgMax ArgMin": lambda n: rules.reduce(n[0], n.ints(1), False),
        "TopKV2": lambda n: [along(n[0], [-1], resized=True)] * 2,
        "Cumprod Cumsum CumulativeLogsumexp ReverseV2": lambda n: along(n[0], n.ints(1)),
        "ReverseSequence": lambda n: rules.reverse_each(
            n[0], n[1], n.get("seq_dim"), n.get("batch_dim")
        ),
        "MatrixBandPart": lambda n: along(n[0], [-2, -1]),
        "CudnnRNN CudnnRNNV2 CudnnRNNV3": _cudnn,
        "Shape ShapeN": lambda n: [holding(x.sizes) for x in n.given()],
        "Size": lambda n: holding(product(n[0].sizes)),
        "Rank": lambda n: holding(Size(n[0].rank)),
        "Fill": lambda n: rules.fill(n[0].values, n[1]),
        "Range": lambda n: rules.count_up(*n.given()),
        "BroadcastTo": lambda n: elementwise(n[0], Fact(tuple(n[1].values))),
        "Tile": lambda n: rules.tile(n[0], n[1].values),
        "Reshape": lambda n: rules.reshape(n[0], n[1].values),
        "Squeeze": lambda n: rules.squeeze(n[0], n.get("squeeze_dims")),
        "ExpandDims": lambda n: rules.unsqueeze(n[0], n.ints(1)),
        "Transpose": lambda n: rules.transpose(n[0], n.ints(1)),
        "ConcatV2": lambda n: rules.concat(n.given(0, -1), n.ints(-1)[0]),
        "Pack": _pack,
        "Unpack": _unpack,
        "Split": lambda n: [along(n[1], n.ints(0), resized=True) for _ in n.static],
        "SplitV": lambda n: [along(n[0], n.ints(2), resized=True) for _ in n.static],
        "Slice": _slice,
        "StridedSlice": _strided_slice,
        "MirrorPad Pad PadV2": lambda n: rules.pad(n[0], [*map(tuple, n[1].items)]),
        "GatherV2": lambda n: rules.gather(n[0], n[1], n.ints(2)[0], n.get("batch_dims", 0)),
        "ResourceGather": _embedding,
        "LookupTableFindV2": lambda n: elementwise(n[1], n[2]),
        "OneHot": lambda n: rules.repeat(n[0], n.get("axis", -1)),
        "EmptyTensorList TensorListReserve": _new_list,
        "TensorListFromTensor": lambda n: along(_ignoring(1, n)[0], [0]),
        "TensorListStack": lambda n: along(_ignoring(1, n)[0], [0]),
        "TensorListGetItem": lambda n: rules.reduce(_ignoring(2, n)[0], [0], False),
        "TensorListPushBack TensorListSetItem": _put,
    }
)
