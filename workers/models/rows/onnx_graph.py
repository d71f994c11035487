"""Following the rows through an ONNX graph."""

import graphlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import onnx
import onnx.inliner

from workers.models.rows import rules
from workers.models.rows.facts import (
    MOST_ITEMS,
    Fact,
    Mixed,
    Outcome,
    Shape,
    batch_of,
    constant,
    declared,
)
from workers.models.rows.nodes import Node, Verdict, branch, is_shared, settle, why_alone
from workers.models.rows.onnx_rules import RULES

_RANDOM = ("Bernoulli", "Multinomial", "Random")
_ABSENT = Mixed("it needs an input that has no rows")


def shape_of(kind: Any) -> Shape:
    tensor = kind.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [max(0, dim.dim_value) or -1 for dim in tensor.shape.dim]


def analyse(model: Any, inputs: Mapping[str, Sequence[int]]) -> Verdict:
    """For a call with just these inputs, all with rows. It guts `model`."""
    _forget(model.graph)
    for value in model.graph.input:
        if value.name in inputs:
            value.type.tensor_type.shape.dim[0].dim_param = "rows"
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    opsets = {_domain(entry): entry.version for entry in model.opset_import}
    scope: dict[str, Outcome] = {value.name: _ABSENT for value in graph.input}
    scope |= {name: batch_of(shape) for name, shape in inputs.items()}
    draws: list[Node] = []
    outputs = _run(graph, scope, opsets, draws, [])
    named = {value.name: out for value, out in zip(graph.output, outputs, strict=True)}
    random = bool(draws) or any(n.op_type.startswith(_RANDOM) for n in _nodes(graph))
    return Verdict(why_alone(named), random)


def _nodes(graph: Any) -> Iterator[Any]:
    """Those of branches that the walk did not enter too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _forget(graph: Any) -> None:
    """Drop the weights, and the shapes that the file claims: no runtime holds it to those."""
    del graph.value_info[:]
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for tensor in graph.initializer:
        if math.prod(tensor.dims) > MOST_ITEMS:
            tensor.ClearField("raw_data")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _forget(attribute.g)


def _domain(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else str(message.domain)


def _tensor(tensor: Any) -> Outcome:
    if math.prod(tensor.dims) > MOST_ITEMS or tensor.external_data:
        return declared(tensor.dims)
    return constant(onnx.numpy_helper.to_array(tensor))


def _run(
    graph: Any,
    outer: Mapping[str, Outcome],
    opsets: Mapping[str, int],
    draws: list[Node],
    arguments: Sequence[Outcome],
) -> list[Outcome]:
    """The graph's outputs. Its operations that draw random numbers are added to `draws`."""
    own = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
    own |= {sparse.values.name: declared(sparse.dims) for sparse in graph.sparse_initializer}
    own |= {value.name: fact for value, fact in zip(graph.input, arguments, strict=False)}
    scope = ChainMap(own, dict(outer))
    static = {value.name: shape_of(value.type) for value in (*graph.value_info, *graph.output)}
    for proto in _in_order(graph):
        domain = _domain(proto)
        attributes: dict[str, Any] = {"opset": opsets.get(domain, 0)}
        for attribute in proto.attribute:
            value = onnx.helper.get_attribute_value(attribute)
            if attribute.HasField("g"):
                value = partial(_run, value, scope, opsets, draws)
            attributes[attribute.name] = _tensor(value) if attribute.HasField("t") else value
        inputs = [scope.get(name, _ABSENT) if name else None for name in proto.input]
        node = Node(proto.op_type, proto.name, inputs, attributes, [*map(static.get, proto.output)])
        if _is_random(node):
            draws.append(node)
        own.update(zip(proto.output, _outputs(node, domain), strict=True))
    return [scope.get(value.name, _ABSENT) for value in graph.output]


def _in_order(graph: Any) -> list[Any]:
    """The format asks for this order, and onnxruntime does not insist on it."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        place: [makers[name] for name in _reads(node) if name in makers]
        for place, node in enumerate(graph.node)
    }
    return [graph.node[place] for place in graphlib.TopologicalSorter(needs).static_order()]


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _outputs(node: Node, domain: str) -> Sequence[Outcome]:
    match domain, node.op:
        case "", "Constant":
            [value] = (value for name, value in node.attributes.items() if name != "opset")
            if "sparse_value" in node.attributes:
                return [declared(value.dims)]
            return [value if "value" in node.attributes else constant(value)]
        case "", "OptionalHasElement" if not node.has(0) or node.inputs[0] is _ABSENT:
            return [constant(False)]
        case "", "If":
            yes, no = (partial(node.get(name), []) for name in ("then_branch", "else_branch"))
            return branch(node, yes, no)
        case "", "Loop":
            return _loop(node)
        case "", "Scan":
            return _scan(node)
        case _ if _is_random(node):
            return node.blame("draws random numbers")
    rule = RULES.get(domain, {}).get(node.op)
    if rule is None and domain not in ("", "ai.onnx.ml"):
        return node.blame("is not a standard one")
    return node.apply(rule)


def _is_random(node: Node) -> bool:
    try:
        return node.op.startswith(_RANDOM) or (node.op == "Dropout" and any(node.ints(2)))
    except (Mixed, AttributeError):
        return True


def _loop(node: Node) -> list[Outcome]:
    count, condition, *carried = node.inputs
    body = node.get("body")
    condition, *results = settle(
        [condition or constant(True), *carried], lambda facts: body([declared(()), *facts])
    )
    if not (is_shared(count) and is_shared(condition)):
        return node.blame("turns as often as the whole batch needs")
    stacks = [_part(node, rules.repeat, step, 0) for step in results[len(carried) :]]
    return [*results[: len(carried)], *stacks]


def _scan(node: Node) -> list[Outcome]:
    count = len(node.inputs) - node.get("num_scan_inputs")
    axes = node.get("scan_input_axes") or [0] * node.get("num_scan_inputs")
    steps = list(map(partial(_part, node, _step), node.inputs[count:], axes))
    if mixed := next((step for step in steps if isinstance(step, Mixed)), None):
        return [mixed] * len(node.static)
    results = settle(node.inputs[:count], lambda facts: node.get("body")([*facts, *steps]))
    axes = node.get("scan_output_axes") or [0] * (len(results) - count)
    return [*results[:count], *map(partial(_part, node, rules.repeat), results[count:], axes)]


def _step(x: Fact, axis: int) -> Fact:
    return rules.reduce(x, [axis], keep=False)


def _part(node: Node, rule: Callable[[Fact, int], Fact], x: Outcome, axis: int) -> Outcome:
    """What a loop does to one of its tensors."""
    return Node(node.op, node.name, [x], {}, [None]).apply(lambda n: rule(n[0], axis))[0]
