"""Applying a format's rules to its nodes, branches and loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workers.models.rows.facts import ROWS, Fact, Mixed, Outcome, Shape, Size, either, refined


@dataclass
class Node:
    """An operation. `static` has each output's shape as the framework inferred it.

    A rule answers for each input that it looks at. All others must be shared.
    """

    op: str
    name: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    static: Sequence[Shape]
    _seen: set[int] = field(default_factory=set)

    def __getitem__(self, place: int) -> Fact:
        self._seen.add(place % len(self.inputs))
        return self.inputs[place]  # type: ignore[no-any-return]

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    def given(self, start: int = 0, stop: int | None = None) -> list[Fact]:
        return [self[n] for n in range(len(self.inputs))[start:stop] if self.has(n)]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def ints(self, place: int, attribute: str = "") -> list[int]:
        """Constants, from an input or from the attribute that older versions had in its place."""
        return list(map(int, self[place].values if self.has(place) else self.get(attribute, ())))

    def blame(self, fault: str) -> list[Outcome]:
        name = self.name and f" {self.name!r}"
        return [Mixed(f"its {self.op} operation{name} {fault}")] * len(self.static)

    def apply(self, rule: "Rule | None") -> list[Outcome]:
        """The outputs of an operation that depends on nothing but its inputs."""
        inputs = {n: fact for n, fact in enumerate(self.inputs) if fact is not None}
        if mixed := next((fact for fact in inputs.values() if isinstance(fact, Mixed)), None):
            return [mixed] * len(self.static)
        varying = {n for n, fact in inputs.items() if not fact.is_shared}
        try:
            result = rule(self) if rule else []
        except (Mixed, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            result = []  # used in a way that the rule does not know
        facts = [result] if isinstance(result, Fact) else list(result)
        outcomes = self.blame("is not known to keep rows apart")
        for place, static in enumerate(self.static):
            if place < len(facts) and varying <= self._seen:
                outcomes[place] = refined(facts[place], static)
            elif not varying:
                outcomes[place] = refined(Fact(None), static)
        return outcomes


Rule = Callable[[Node], Fact | Sequence[Fact]]
Subgraph = Callable[[Sequence[Outcome]], Sequence[Outcome]]


def table(rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """Each key is the names of the operations that share a rule."""
    return {op: rule for ops, rule in rules.items() for op in ops.split()}


def branch(
    node: Node, yes: Callable[[], Sequence[Outcome]], no: Callable[[], Sequence[Outcome]]
) -> Sequence[Outcome]:
    condition = node.inputs[0]
    if not is_shared(condition):
        return node.blame("chooses by the whole batch")
    if condition.items is not None and condition.items.size == 1 and condition.values[0].is_known:
        return yes() if condition.values[0].factor else no()
    return [either(*pair) for pair in zip(yes(), no(), strict=True)]


def settle(carried: Sequence[Outcome], body: Subgraph) -> list[Outcome]:
    """A loop's variables after any number of turns, then its body's other outputs."""
    loose: set[Size] = set()
    while True:
        results = body(carried)
        widened = [either(*pair, loose) for pair in zip(carried, results, strict=False)]
        if all(new is old for new, old in zip(widened, carried, strict=True)):
            return [*carried, *results[len(carried) :]]
        carried = widened


def is_shared(outcome: Outcome | None) -> bool:
    return outcome is None or (isinstance(outcome, Fact) and outcome.is_shared)


class Verdict(NamedTuple):
    """
    why_alone: why the rows are not known to be independent, unless they are.
    has_state: a call draws random numbers or changes a variable, so the next may differ.
    """

    why_alone: str | None
    has_state: bool = False


def why_alone(outputs: Mapping[str, Outcome]) -> str | None:
    for name, outcome in outputs.items():
        if isinstance(outcome, Mixed):
            return str(outcome)
        if (outcome.shape or ())[:1] != (ROWS,):
            return f"the first axis of {name!r} is not known to be the rows"
    return None
