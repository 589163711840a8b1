"""Graphs and islands."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir import Block, Builder, Function, Op, Type, Value

CONTROL = Type("!tf_executor.control")
TOKEN = Type("!tf_executor.token")
FETCH, YIELD = "tf_executor.fetch", "tf_executor.yield"
V1_FORWARDERS = tuple(f"tf_executor.{name}" for name in ("Switch", "_SwitchN", "Merge", "Enter", "Exit", "LoopCond"))
"""The ops of TensorFlow 1's control flow whose data results are one of their data operands."""
SWITCH, SWITCH_N, MERGE = "tf_executor.Switch", "tf_executor._SwitchN", "tf_executor.Merge"
ENTER, EXIT, LOOP_COND = "tf_executor.Enter", "tf_executor.Exit", "tf_executor.LoopCond"
SOURCE, SINK = "tf_executor.NextIteration.Source", "tf_executor.NextIteration.Sink"
TRIGGER = "tf_executor.ControlTrigger"
V1_CONTROL_FLOW = SWITCH, SWITCH_N, MERGE, ENTER, EXIT, LOOP_COND, SOURCE


def has_v1_control_flow(scope: Op) -> bool:
    """Return whether a graph in `scope` has TensorFlow 1's nodes for branches or loops."""
    return any(scope.walk(*V1_CONTROL_FLOW))


def is_control(value: Value) -> bool:
    return value.type is CONTROL


class Graph(Op, name="tf_executor.graph"):
    __slots__ = ()

    @staticmethod
    def of(function: Function) -> Graph | None:
        """The graph, if it is all that `function` does."""
        first = function.body.first
        return first if isinstance(first, Graph) and first.next is function.body.last else None

    @property
    def fetch(self) -> Op:
        return self.body.terminator


class Island(Op, name="tf_executor.island"):
    """Runs its ops in order once its control operands and the values that it captures are ready."""

    __slots__ = ()

    @staticmethod
    def build(builder: Builder, ops: Iterable[Op], outputs: Iterable[Value], controls: Iterable[Value] = ()) -> Island:
        """Move `ops` into a new island that yields `outputs`. Their users are left for the caller to update."""
        body = Block()
        body.extend(ops)
        terminator = Builder.at_end(body, builder.origin).op(YIELD, outputs)
        return builder.typed(Island, controls, [*terminator.operand_types, CONTROL], regions=[body])

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.results[:-1]

    @property
    def control(self) -> Value:
        return self.results[-1]

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.body.terminator.operands

    @property
    def wrapped(self) -> Op | None:
        """The island's op, if it has just one and yields exactly its results."""
        first, last = self.body.first, self.body.terminator
        return first if first is not None and first.next is last and first.results == last.operands else None
