"""How some blocks use a variable, and the edits that take its reads and assignments out of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.dialects.tf import cast, held_type, is_resource, most_refined
from workbench.dialects.tf.variables import ASSIGN, READ, used_handles
from workbench.dialects.tf_device import RETURN, Cluster, ParallelExecute
from workbench.ir import EMPTY, Block, Builder, Op, Type, Value


@dataclass
class Accesses:
    """The ops that use one variable. After `forward_assignments`, a block's reads precede its one assignment."""

    reads: list[Op] = field(default_factory=list)
    assignments: dict[Block, Op] = field(default_factory=dict)
    opaque_user: Op | None = None
    """An op that needs the handle itself."""

    @property
    def ops(self) -> list[Op]:
        return [*self.reads, *self.assignments.values()]

    def add(self, op: Op, block: Block) -> None:
        if op.block is not block or op.name not in (READ, ASSIGN):
            self.opaque_user = self.opaque_user or op
        elif op.name == READ:
            self.reads.append(op)
        else:
            self.assignments[block] = op

    def value_type(self, handle: Value) -> Type:
        """Return all that the handle, the reads and the assignments say about the type of the variable's first value.

        TensorFlow assumes that a TPU computation keeps a variable's shape. What a policy has placed need not.
        """
        known = held_type(handle.type)
        cluster = self.reads[0].enclosing(Cluster) if self.reads else None
        for op in self.reads if cluster and "policy" in cluster else self.ops:
            type_ = op.result.type if op.name == READ else op.operands[1].type
            known = type_ if known is None else most_refined(known, type_) or known
        assert known is not None
        return known

    def explain_opaque_user(self) -> None:
        if self.opaque_user:
            for op in self.ops:
                op.explain(f"it is not lifted: {self.opaque_user.name} needs the handle of the same variable")

    def read_before(self, builder: Builder, handle: Value, type_: Type, dropped: Sequence[str]) -> Value:
        """One read at `builder` for all the reads. It loses the attributes `dropped`."""
        attributes = self.reads[0].attributes.without(*dropped) if self.reads else EMPTY
        return builder.insert(Op.create(READ, [handle], [type_], attributes, origin=self.ops)).result

    def assign_after(self, builder: Builder, handle: Value, value: Value, dropped: Sequence[str]) -> None:
        """Move the assignments to `builder`, as one."""
        kept, *others = self.assignments.values()
        builder.insert(kept).operands = [handle, value]
        kept.attributes = {"validate_shape": False, **kept.attributes.without(*dropped)}
        for other in others:
            other.record_replacement(kept)
            other.erase()

    def final_value(self, block: Block, initial: Value | None) -> Value:
        """What the variable holds at the end of `block`."""
        final = self.assignments[block].operands[1] if block in self.assignments else initial
        assert final is not None
        return final


def find_accesses(blocks: Iterable[Block], keys: Mapping[Value, Value] | None = None) -> dict[Value, Accesses]:
    """The accesses to each handle that `blocks` use, in order of first use.

    `keys` names the handles that count as another one.
    """
    found = defaultdict[Value, Accesses](Accesses)
    for block in blocks:
        for op in block.walk():
            if op.name != "func.return":
                for handle in [operand for operand in op.operands if is_resource(operand.type)]:
                    found[keys.get(handle, handle) if keys else handle].add(op, block)
    return found


def needs_exact_type(user: Op) -> bool:
    """Whether `user` is wrong with an operand whose type is merely compatible; tf ops take those."""
    parent = user.parent
    is_gathered = user.name == RETURN and isinstance(parent, ParallelExecute)
    return is_gathered or user.dialect not in ("tf", "tf_device", "tf_executor", "workbench")


def replace_read(read: Op, value: Value) -> None:
    """Use `value` for the read; through a cast where only the read's own type will do."""
    if value.type is not read.result.type and any(map(needs_exact_type, read.users)):
        read.result.replace_uses(cast(Builder.before(read), value, read.result.type), where=needs_exact_type)
    read.replace_with(value)


def forward_assignments(block: Block) -> None:
    """Give reads the value that was just assigned, and erase assignments that are overwritten unseen."""
    latest: dict[Value, Op] = {}
    for op in block.ops:
        if op.name == ASSIGN:
            if overwritten := latest.get(op.operands[0]):
                overwritten.record_replacement(op)
                overwritten.erase("the variable is assigned again before anything sees this value")
            latest[op.operands[0]] = op
        elif op.name == READ:
            if assignment := latest.get(op.operands[0]):
                value = cast(Builder.after(assignment, op), assignment.operands[1], op.result.type)
                op.replace_with(value, "the value that was just assigned is used instead")
        elif latest:
            for handle in used_handles(op):
                latest.pop(handle, None)
