"""Following the rows through a TensorFlow function."""

import graphlib
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from workers.models.rows.facts import MOST_ITEMS, Outcome, Shape, batch_of, constant, declared
from workers.models.rows.nodes import Node, Verdict, branch, is_shared, settle, why_alone
from workers.models.rows.tensorflow_rules import RULES
from workers.models.runtimes.backend import load_tensorflow

# TensorFlow calls these stateful, though they change nothing that a later call could see.
_HARMLESS = (
    "Assert",
    "CheckNumerics",
    "CudnnRNN",
    "HashTable",
    "LookupTableFind",
    "Print",
    "ReadVariableOp",
    "ResourceGather",
    "VarHandleOp",
    "VariableShape",
    "VariableV2",
)


def shape_of(tensor: Any) -> Shape:
    shape = tensor.shape
    return None if shape.rank is None else [-1 if size is None else size for size in shape]


def analyse(function: Any, rows: int, outputs: Sequence[str]) -> Verdict:
    """Of a concrete function whose first `rows` arguments have rows, and whose rest are weights."""
    graph = function.graph.as_graph_def(add_shapes=True)
    walk, arguments = _Walk(function.graph, graph.library), {}
    for place, tensor in enumerate(function.inputs):
        shape = shape_of(tensor)
        arguments[tensor.name] = batch_of(shape) if place < rows and shape else declared(shape)
    try:
        found = walk.run(graph.node, arguments)
    except graphlib.CycleError:
        return Verdict("it has a loop of TensorFlow 1")
    named = {name: found[out.name] for name, out in zip(outputs, function.outputs, strict=True)}
    return Verdict(walk.stateful or why_alone(named), bool(walk.stateful))


class _Walk:
    def __init__(self, graph: Any, library: Any) -> None:
        self._graph = graph
        self._functions = {function.signature.name: function for function in library.function}
        self.stateful: str | None = None

    def run(self, nodes: Sequence[Any], arguments: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """Each tensor, by every name that graphs and functions have for it."""
        found = {name.removesuffix(":0"): fact for name, fact in arguments.items()} | {**arguments}
        protos = {proto.name: proto for proto in nodes if proto.name not in found}
        needs = {name: [i.lstrip("^").split(":")[0] for i in p.input] for name, p in protos.items()}
        for name in graphlib.TopologicalSorter(needs).static_order():
            if proto := protos.get(name):
                definition = self._graph.op_def_for_type(proto.op)
                attributes = {a.name: _value(a.default_value) for a in definition.attr}
                attributes |= {key: _value(value) for key, value in proto.attr.items()}
                ports = _ports(definition, attributes)
                static = attributes.get("_output_shapes") or [None] * len(ports)
                inputs = [found[source] for source in proto.input if not source.startswith("^")]
                node = Node(proto.op, name, inputs, attributes, static)
                for place, outcome in enumerate(self._outputs(node, definition.is_stateful)):
                    found[f"{name}:{place}"] = found[f"{name}:{ports[place]}"] = outcome
                    found.setdefault(name, outcome)
        return found

    def _call(self, name: str, arguments: Sequence[Outcome]) -> list[Outcome]:
        function = self._functions[name]
        names = [argument.name for argument in function.signature.input_arg]
        found = self.run(function.node_def, dict(zip(names, arguments, strict=True)))
        return [found[function.ret[output.name]] for output in function.signature.output_arg]

    def _outputs(self, node: Node, stateful: bool) -> Sequence[Outcome]:
        match node.op:
            case "Const":
                return [node.get("value")]
            case "PartitionedCall" | "StatefulPartitionedCall":
                return self._call(node.get("f"), node.inputs)
            case "If" | "StatelessIf":
                yes, no = (
                    partial(self._call, node.get(name), node.inputs[1:])
                    for name in ("then_branch", "else_branch")
                )
                return branch(node, yes, no)
            case "While" | "StatelessWhile":
                carried = settle(node.inputs, partial(self._call, node.get("body")))
                if is_shared(self._call(node.get("cond"), carried)[0]):
                    return carried
                return node.blame("turns as often as the whole batch needs")
        if stateful and not node.op.startswith(_HARMLESS):
            self.stateful = self.stateful or (
                f"its {node.op} operation {node.name!r} draws random numbers or keeps state"
            )
        return node.apply(RULES.get(node.op))


def _ports(definition: Any, attributes: Mapping[str, Any]) -> list[str]:
    """How the nodes of a function refer to each output."""
    return [
        f"{output.name}:{place}"
        for output in definition.output_arg
        for place in range(
            attributes[output.number_attr]
            if output.number_attr
            else len(attributes[output.type_list_attr])
            if output.type_list_attr
            else 1
        )
    ]


def _value(attribute: Any) -> Any:
    kind = attribute.WhichOneof("value")
    value: Any = getattr(attribute, kind) if kind else None
    if kind == "list":
        return [*value.i, *value.type, *map(_shape, value.shape)]
    if kind == "tensor":
        shape = _shape(value.tensor_shape) or []
        small = math.prod(shape) <= MOST_ITEMS
        return constant(load_tensorflow().make_ndarray(value)) if small else declared(shape)
    return value.name if kind == "func" else value


def _shape(proto: Any) -> Shape:
    return None if proto.unknown_rank else [dim.size for dim in proto.dim]
