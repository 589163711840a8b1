"""The walk that shape inference and the device's shape resolution share: how knowledge passes through control flow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce

from workbench.ir import Block, Op, Value
from workbench.ops.control_flow import Caller, ControlFlow, Loop
from workbench.ops.partial import Partial, either


class Walk(ABC):
    """Visits ops in the order in which they run. A client says where knowledge is kept, and what to do at an op."""

    def __init__(self) -> None:
        self._loop_states: dict[Op, list[Partial]] = {}

    @abstractmethod
    def get(self, values: Sequence[Value]) -> list[Partial]: ...

    @abstractmethod
    def set(self, values: Sequence[Value], inferred: Sequence[Partial]) -> None: ...

    @abstractmethod
    def visit(self, op: Op) -> None:
        """Set the results of `op`. For an op that runs blocks, `follow` does that."""

    def run(self, block: Block, inputs: Sequence[Partial] = ()) -> list[Partial]:
        """Visit the ops of `block`, and return what it yields. Without `inputs`, its arguments are as declared."""
        if inputs:
            self.set(block.arguments, inputs)
        for op in block.ops:
            self.visit(op)
        return self.get(block.last.operands) if block.last else []

    def follow(self, op: Op) -> None:
        """Enter what a call, a branch or a loop runs, and set its results."""
        flow = ControlFlow.of(op) or Caller.cast(op)
        inputs = self.get(flow.inputs)
        if isinstance(flow, Loop):
            self._iterate(flow, inputs)
        else:
            self.merge(op, [self.enter(op, block, inputs) for block in flow.blocks])

    def enter(self, op: Op, block: Block, inputs: Sequence[Partial]) -> list[Partial]:
        """Return what `block` yields when `op` runs it on `inputs`."""
        return self.run(block, inputs)

    def merge(self, op: Op, outputs: Sequence[Sequence[Partial]]) -> None:
        """Set the results of `op`, which are one of `outputs`."""
        self.set(op.results, [reduce(either, choices) for choices in zip(*outputs, strict=True)])

    def widen(self, loop: Loop, state: list[Partial], following: list[Partial]) -> list[Partial]:
        """Return what holds of a loop's values both before and after an iteration."""
        return list(map(either, state, following))

    def _iterate(self, loop: Loop, state: list[Partial]) -> None:
        """Forget whatever an iteration changes, until one changes nothing."""
        op, (condition, body) = loop.op, loop.blocks
        # Going on from an earlier visit keeps nested loops from multiplying their iterations.
        state = list(map(either, state, self._loop_states.get(op, state)))
        while True:
            carried = self.enter(op, condition, state)[1:] or state
            widened = self.widen(loop, state, self.enter(op, body, carried))
            if widened == state:
                break
            state = widened
        self._loop_states[op] = state
        self.set(op.results, carried)
