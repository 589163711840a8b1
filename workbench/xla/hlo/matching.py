"""Which instruction before one of XLA's passes is which after it.

XLA records no lineage. It keeps the name of an instruction that it leaves in place, but to fuse or inline one it makes
a copy with a new name, and a replacement has only the metadata of what it replaces.
"""

from collections.abc import Callable, Hashable, Iterator

from workbench.xla.hlo.dataflow import Dataflow, Node
from workbench.xla.hlo.metadata import NO_METADATA

_MOST_ORIGINS = 8


def _name(node: Node) -> Hashable:
    return node.instruction.name, node.instruction.opcode


def _digest(node: Node) -> Hashable:
    return node.digest


def _metadata(node: Node) -> Hashable:
    if node.metadata != NO_METADATA:
        return node.instruction.opcode, node.instruction.type, node.metadata
    return None


def _inlined_metadata(node: Node) -> Hashable:
    name = node.metadata.innermost_name
    return (node.instruction.opcode, node.instruction.type, name) if name else None


def _literal(node: Node) -> Hashable:
    return (node.instruction.type, node.instruction.attributes) if node.instruction.opcode == "constant" else None


_KEYS: tuple[Callable[[Node], Hashable], ...] = (_name, _digest, _metadata, _inlined_metadata, _literal)
"""What two instructions have in common if they are one, surest first. None matches nothing."""


class Matching:
    def __init__(self, before: Dataflow, after: Dataflow) -> None:
        self.same: dict[Node, Node] = {}
        """For an instruction after the pass, itself before."""
        self.origins: dict[Node, list[Node]] = {}
        """For a new instruction, the old ones that it was made from."""
        self.copied: set[Node] = set()
        self.replaced_by: dict[Node, Node] = {}
        """For an old instruction that is gone, the one that has its uses."""
        self._gone = dict.fromkeys(before.nodes)
        unmatched = after.nodes
        for key in _KEYS:
            if unmatched:
                unmatched = self._match(before.nodes, unmatched, key)
        for old, new in self._changed_uses(before, after):
            if old in self._gone and self.replaced_by.setdefault(old, new) is new and new not in self.same:
                self.origins.setdefault(new, [old])
        self._explain_the_rest(before, [node for node in unmatched if not node.body])

    def _match(self, old_nodes: list[Node], new_nodes: list[Node], key: Callable[[Node], Hashable]) -> list[Node]:
        """Pair those with equal keys in order, and return the rest. One too many is a copy."""
        originals: dict[Hashable, Node] = {}
        free: dict[Hashable, list[Node]] = {}
        for old in reversed(old_nodes):
            if (value := key(old)) is not None:
                originals[value] = old
                if old in self._gone:
                    free.setdefault(value, []).append(old)
        rest = []
        for new in new_nodes:
            if free.get(value := key(new)):
                self.same[new] = free[value].pop()
                del self._gone[self.same[new]]
            elif value in originals and key is not _name:
                self.origins[new] = [originals[value]]
                self.copied.add(originals[value])
            else:
                rest.append(new)
        return rest

    def _changed_uses(self, before: Dataflow, after: Dataflow) -> Iterator[tuple[Node, Node]]:
        """For each use that both modules have, what computed its value before and what does now."""
        for new, old in self.same.items():
            if len(new.operands) == len(old.operands) and not new.body:
                yield from ((was.producer, now.producer) for was, now in zip(old.operands, new.operands, strict=True))
        for name, body in after.functions.items():
            if earlier := before.functions.get(before.module.entry if name == after.module.entry else name):
                yield earlier.root.producer, body.root.producer

    def _explain_the_rest(self, before: Dataflow, new_nodes: list[Node]) -> None:
        """A new instruction goes with the new one that uses it, or else with the old ones that have its metadata."""
        by_metadata: dict[Hashable, list[Node]] = {}
        for old in sorted(before.nodes, key=lambda node: node not in self._gone) if new_nodes else ():
            if old.metadata != NO_METADATA and not old.body:
                by_metadata.setdefault(old.metadata, []).append(old)
        for new, old in self.same.items():  # XLA splits a long reduction, and only the last part keeps the metadata.
            for part in (operand.producer for operand in new.operands) if new.instruction.opcode == "reduce" else ():
                if part.instruction.opcode == "reduce-window" and part not in self.same:
                    self.origins.setdefault(part, [old])
        for new in reversed(new_nodes):
            if new not in self.origins and (alike := by_metadata.get(new.metadata)):
                self.origins[new] = [old for old in alike[:_MOST_ORIGINS] if old in self._gone] or alike[:1]
            for operand in (operand.producer for operand in new.operands) if new in self.origins else ():
                if operand not in self.same and operand.metadata in (new.metadata, NO_METADATA):
                    self.origins.setdefault(operand, self.origins[new])
        for new in new_nodes:  # What is left, such as a copy into another layout, serves its operand.
            if new not in self.origins and new.operands:
                operand = new.operands[0].producer
                self.origins[new] = [self.same[operand]] if operand in self.same else self.origins.get(operand, [])
        # Lineage follows an instruction that survives into new ones only if it counts as copied.
        self.copied.update(old for new in new_nodes for old in self.origins.get(new, ()) if old not in self._gone)
