"""Under which decisions each node of a graph with TensorFlow 1 control flow is live."""

from collections.abc import Iterable
from typing import NamedTuple

from workbench.analysis.frames import Frame, inputs_of
from workbench.dialects.tf_executor import Island, is_control
from workbench.dialects.tf_executor.ops import MERGE, SOURCE, SWITCH, SWITCH_N, TRIGGER
from workbench.ir import Op, Value


class Decision(NamedTuple):
    """A `Switch` on `selector` with so many `outputs` takes the one at `branch`."""

    selector: Value
    branch: int
    outputs: int


Guard = tuple[Decision, ...] | None
"""All the decisions that it takes, the outermost first. None if they contradict each other."""


class Guards:
    """A node's guard is relative to its frame."""

    def __init__(self, root: Frame) -> None:
        self.of_member: dict[Op | Frame, Guard] = {}
        self.choices: dict[Op, tuple[Value, list[Value]]] = {}
        """For a `Merge` that ends a conditional, the selector, and the input that each branch gives."""
        self._of_value: dict[Value, Guard] = {}
        self._visit(root)

    def of_value(self, value: Value) -> Guard:
        return self._of_value.get(value, ())

    def live_inputs(self, merge: Op) -> list[Value]:
        return [value for value in merge.operands if not is_control(value) and self.of_value(value) is not None]

    def _visit(self, frame: Frame) -> None:
        for member in frame.members:
            guard = _all_of(map(self.of_value, inputs_of(member)))
            if isinstance(member, Frame):
                self._visit(member)
                results = [result for node in member.exits for result in node.results]
            else:
                results = list(member.results)
                guard = self._merged(member) if member.name == MERGE else () if member.name == TRIGGER else guard
            self.of_member[member] = guard
            self._of_value.update(dict.fromkeys(results, guard))
            if isinstance(member, Op) and member.name in (SWITCH, SWITCH_N):
                selector, outputs = _original(member.operands[1]), results[:-1]
                for branch, output in enumerate(outputs):
                    self._of_value[output] = _all_of([guard, (Decision(selector, branch, len(outputs)),)])

    def _merged(self, merge: Op) -> Guard:
        inputs = self.live_inputs(merge)
        if is_loop_variable(merge):
            return ()
        if len(inputs) < 2:
            return self.of_value(inputs[0]) if inputs else None
        guards = [self.of_value(value) or () for value in inputs]
        common = tuple(decision for decision in guards[0] if all(decision in guard for guard in guards))
        own = [[decision for decision in guard if decision not in common] for guard in guards]
        if all(len(decisions) == 1 for decisions in own):
            selector, _, count = own[0][0]
            by_decision = {decisions[0]: value for decisions, value in zip(own, inputs, strict=True)}
            every = [Decision(selector, branch, count) for branch in range(count)]
            if len(inputs) == count and by_decision.keys() == set(every):
                self.choices[merge] = selector, [by_decision[decision] for decision in every]
                return common
        raise merge.error("has no functional form: its inputs are not the branches of one conditional, one from each")


def is_loop_variable(node: Op) -> bool:
    return node.name == MERGE and any(value.producer(SOURCE) for value in node.operands)


def _all_of(guards: Iterable[Guard]) -> Guard:
    listed = list(guards)
    if None in listed:
        return None
    longest_first = sorted(filter(None, listed), key=len, reverse=True)
    decisions = tuple(dict.fromkeys(decision for guard in longest_first for decision in guard))
    return decisions if len({decision.selector for decision in decisions}) == len(decisions) else None


def _original(value: Value) -> Value:
    """Return the value of which `value` is a copy. A reference may change, so a copy of one is an original."""
    while op := value.op:
        inner = op.wrapped if isinstance(op, Island) else op
        is_copy = inner is not None and inner.name in ("tf.Identity", SWITCH, SWITCH_N)
        if inner is None or not is_copy or inner.operands[0].type.element is not value.type.element:
            break
        value = inner.operands[0]
    return value
