"""The traits of ops that run no other ops. `control_flow.py` has the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.ir import Op
from workbench.ops.arrays import Constant
from workbench.ops.definition import Trait


@dataclass
class Forwards(Trait):
    """Each result is the operand at its index, unchanged. With `when`, only for the ops that it accepts."""

    when: Callable[[Op], bool] | None = None

    def applies_to(self, op: Op) -> bool:
        return self.when is None or self.when(op)


class Reads(Trait):
    """The op reads the variables that it is given. Its shape rule sees what they hold, in place of their handles."""


class Writes(Trait):
    """The op assigns the variables that it is given."""


class TakesReference(Trait):
    """The first operand is a TensorFlow 1 reference, and the kernel gets its `Variable` rather than its value."""


class Collective(Trait):
    """The op involves the other replicas of its program."""


@dataclass
class Exchange(Collective):
    """A collective that combines the first operands of all replicas.

    `combine` is its meaning in NumPy, against which the lowering is checked. It takes the op and the operands of each
    replica, and returns each replica's result.
    """

    combine: Callable[[Op, Sequence[Sequence[Constant]]], Sequence[Constant]]


@dataclass
class OnEachReplica(Collective):
    """A collective that waits for no other replica. `compute` takes the replica's number and then the operands."""

    compute: Callable[..., Sequence[Constant]]
