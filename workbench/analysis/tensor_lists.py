"""Which tensor lists and optionals can become plain tensors of a fixed shape."""

from collections.abc import Iterator, Sequence

from workbench.analysis.disjoint_sets import DisjointSets
from workbench.analysis.value_flow import flows
from workbench.dialects.tf import held_type, is_variant, most_refined
from workbench.ir import Op, Value
from workbench.ops.containers import Itemwise, ListOp, OptionalOp, is_placeholder
from workbench.ops.control_flow import forwarded_from


class Families:
    """Lists and optionals that may flow into the same value are a family, and get one shape."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._sets = DisjointSets[Value]()
        self._optional_ops = list(filter(OptionalOp.holds_for, ops))
        self._itemwise_ops = list(filter(Itemwise.holds_for, ops))
        self._list_ops = list(filter(None, map(ListOp.of, ops)))
        for op in ops:
            if op.has(OptionalOp) or op.has(Itemwise):
                variants = [value for value in (*op.results, *op.operands) if is_variant(value.type)]
                pairs = [(variants[0], other) for other in variants[1:]]
            else:
                # One placeholder may serve lists that have nothing to do with each other.
                pairs = [(a, b) for a, b in flows(op) if is_variant(a.type) and not is_placeholder(forwarded_from(a))]
            for first, second in pairs:
                self._sets.join(first, second)
        for access in self._list_ops:
            if access.updates:
                self._sets.join(access.container, access.op.results[0])
        self._join_items()
        self._members: dict[Value, list[ListOp]] = {}
        for access in self._list_ops:
            self._members.setdefault(self.head(access.container), []).append(access)

    def _join_items(self) -> None:
        """Join into one family the lists that go into, or come out of, the lists of one family."""
        held = [(access.container, item) for access in self._list_ops for item in _variant_items(access)]
        is_settled = False
        while not is_settled:
            is_settled, first_items = True, dict[Value, Value]()
            for container, item in held:
                if self.head(first := first_items.setdefault(self.head(container), item)) is not self.head(item):
                    self._sets.join(first, item)
                    is_settled = False

    def head(self, value: Value) -> Value:
        """The value that stands for the family of `value`."""
        return self._sets.find(value)

    def members(self, value: Value) -> list[ListOp]:
        """The list ops that work on the family of `value`."""
        return self._members.get(self.head(value), [])

    def has_fixed_length(self, value: Value) -> bool:
        return not any(access.is_stack_op for access in self.members(value))

    def misuses(self) -> Iterator[tuple[Op, str]]:
        """The ops that no tensor of a fixed shape can serve, each with words that follow its name."""
        for op in self._optional_ops:
            if max(len(op.operands), len(op.results)) > 1:
                yield op, "holds several tensors in one optional"
        for op in self._itemwise_ops:
            items = list(filter(None, map(held_type, op.operand_types)))
            if self.members(op.result) and not all(most_refined(items[0], item) for item in items):
                yield op, "adds lists whose items have different shapes"
        for access in self._list_ops:
            if reason := access.misuse and access.misuse(access.op, self.members(access.container)):
                yield access.op, reason

    def run_time_lengths(self) -> Iterator[tuple[Op, str]]:
        """As `misuses`, the ops that ask for the length of a list that is pushed onto or popped."""
        for access in self._list_ops:
            if access.measures == "length" and not self.has_fixed_length(access.container):
                yield access.op, "asks for a length that is known only at run time"


def _variant_items(access: ListOp) -> list[Value]:
    written = access.op.operands[1:] if access.writes else ()
    read = access.op.results[-1:] if access.reads else ()
    return [item for item in (*written, *read) if is_variant(item.type) and not is_placeholder(forwarded_from(item))]
