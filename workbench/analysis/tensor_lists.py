"""Which tensor lists and optionals can become plain tensors of a fixed shape."""

from collections.abc import Iterator, Sequence

from workbench.analysis.disjoint_sets import DisjointSets
from workbench.analysis.value_flow import flows
from workbench.dialects import tf
from workbench.ir import Op, Value
from workbench.ops.control_flow import forwarded_from

EMPTY_LIST, RESERVE, FROM_TENSOR = "tf.EmptyTensorList", "tf.TensorListReserve", "tf.TensorListFromTensor"
PUSH, POP, SET_ITEM = "tf.TensorListPushBack", "tf.TensorListPopBack", "tf.TensorListSetItem"
GET_ITEM, STACK, GATHER = "tf.TensorListGetItem", "tf.TensorListStack", "tf.TensorListGather"
SCATTER, LENGTH = "tf.TensorListScatterIntoExistingList", "tf.TensorListLength"
ELEMENT_SHAPE = "tf.TensorListElementShape"

CREATORS = (EMPTY_LIST, RESERVE, FROM_TENSOR)
LIST_OPS = frozenset({*CREATORS, PUSH, POP, SET_ITEM, GET_ITEM, STACK, GATHER, SCATTER, LENGTH, ELEMENT_SHAPE})
SIZE_OPERANDS = {EMPTY_LIST: (1,), RESERVE: (1,)}
OPTIONAL_OPS = ("tf.OptionalFromValue", "tf.OptionalGetValue", "tf.OptionalNone")
BLANKS = ("tf.OptionalNone", "tf.FakeParam")
"""What a branch yields in place of a tensor that only the gradient of the other branch reads."""
VARIANT_ARITHMETIC = ("tf.AddN", "tf.ZerosLike")
"""Gradients apply these to lists and optionals too."""


def list_of(op: Op) -> Value:
    """The list that one of `LIST_OPS` makes or works on."""
    return op.results[0] if op.name in CREATORS else op.operands[0]


def items_of(op: Op) -> tuple[Value, int] | None:
    """What one of `LIST_OPS` writes or reads, and how many of its dimensions count items: 0 or 1."""
    if op.name in (PUSH, SET_ITEM):
        return op.operands[-1], 0
    if op.name in (FROM_TENSOR, SCATTER):
        return op.operands[op.name == SCATTER], 1
    return (op.results[-1], int(op.name in (STACK, GATHER))) if op.name in (POP, GET_ITEM, STACK, GATHER) else None


def _is_blank(value: Value) -> bool:
    return forwarded_from(value).producer(*BLANKS) is not None


class Families:
    """Lists and optionals that may stand for each other are a family, and get one shape."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._sets = DisjointSets[Value]()
        handled = []
        for op in ops:
            variants = [value for value in (*op.results, *op.operands) if tf.is_variant(value.type)]
            if op.name in LIST_OPS:
                handled.append((list_of(op), op))
                pairs = [(op.operands[0], op.results[0])] if op.name in (PUSH, POP, SET_ITEM, SCATTER) else []
            elif op.name in (*OPTIONAL_OPS, *VARIANT_ARITHMETIC):
                handled += [(value, op) for value in variants[:1]]
                pairs = [(variants[0], other) for other in variants[1:]]
            else:
                # One blank may stand in for lists that have nothing to do with each other.
                pairs = [pair for pair in flows(op) if tf.is_variant(pair[0].type) and not _is_blank(pair[0])]
            for first, second in pairs:
                self._sets.join(first, second)
        self.members: dict[Value, list[Op]] = {}
        """For the head of each family, the ops that work on it."""
        for value, op in handled:
            self.members.setdefault(self.head(value), []).append(op)

    def head(self, value: Value) -> Value:
        return self._sets.find(value)

    def misuses(self) -> Iterator[tuple[Op, str]]:
        """The ops that no tensor of a fixed shape can serve, each with words that follow its name."""
        for ops in self.members.values():
            names = {op.name for op in ops}
            yield from ((op, reason) for op in ops if (reason := self._misuse(op, names)))

    def run_time_lengths(self) -> Iterator[tuple[Op, str]]:
        """As `misuses`, the ops that ask for the length of a list that is pushed onto or popped."""
        for ops in self.members.values():
            if any(op.name in (EMPTY_LIST, POP) for op in ops):
                yield from ((op, "asks for a length that is known only at run time") for op in ops if op.name == LENGTH)

    def _misuse(self, op: Op, family: set[str]) -> str | None:
        if op.name in OPTIONAL_OPS and max(len(op.operands), len(op.results)) > 1:
            return "holds several tensors in one optional"
        if op.name == SET_ITEM and op.get("resize_if_index_out_of_bounds"):
            return "may grow its list, whose size must be fixed on the device"
        if op.name == PUSH and family & {RESERVE, FROM_TENSOR}:
            return "grows a list that was made with a fixed size"
        if op.name in (SET_ITEM, SCATTER) and EMPTY_LIST in family:
            return "writes by index to a list that starts empty"
        if op.name == STACK and family & {EMPTY_LIST, POP} and tf.attribute(op, "num_elements") < 0:
            return "stacks a list whose length is known only at run time"
        if op.name in (PUSH, SET_ITEM) and any(
            other.name in LIST_OPS for other in self.members.get(self.head(op.operands[-1]), ())
        ):
            return "puts a list in a list"
        return None
