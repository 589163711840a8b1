"""Giving a module that was read from a dump the op ids and lineage that a pass of ours would have left."""

from collections.abc import Callable, Hashable, Mapping

from workbench.dialects.tf_executor import YIELD, Island
from workbench.importers.op_matching import Matching, Pairing, by_attributes
from workbench.ir import (
    BlockRecord,
    FileLocation,
    Journal,
    Location,
    OpRecord,
    ValueRecord,
    WorkbenchError,
    parse_module,
)
from workbench.stages.index import Index


def reconcile(old: OpRecord, new: OpRecord, journal: Journal) -> OpRecord:
    """`new`, with the ids of `old` for the ops that they share. It is `old` itself if nothing changed."""
    matching = Matching(old, new)
    note_replacements(matching, journal)
    note_embedded_modules(matching, journal, lambda outlined, embedded: Matching(outlined, embedded).earlier)
    return _DumpRenumbering(matching, _originals(matching, journal)).op(new)


def note_replacements(matching: Pairing, journal: Journal) -> None:
    """An op that is gone was replaced by whichever op now feeds its users, and so on up their operands."""
    pairs = [(old, matching.new.ops[new_id]) for new_id, old in matching.earlier.items()]
    for old_user, new_user in pairs:
        if len(old_user.operands) != len(new_user.operands):
            continue
        for before, after in zip(old_user.operands, new_user.operands, strict=True):
            gone, heir = matching.old.producer(before), matching.new.producer(after)
            if gone and heir and gone.id not in matching.kept and gone.id not in journal.replaced_by:
                journal.replaced_by[gone.id] = (matching.earlier.get(heir.id, heir).id,)
                if heir.id not in matching.earlier:
                    pairs.append((gone, heir))


def _originals(matching: Matching, journal: Journal) -> dict[int, tuple[int, ...]]:
    """For an added op that is just like one old op and no other, the id of that op: it is taken for a copy."""
    added = [op for op in matching.new.leaves if op.id not in matching.earlier]
    only: dict[Hashable, int | None] = {}
    for op in matching.old.leaves if added else ():
        key = by_attributes(matching.old, op)
        only[key] = None if key in only else op.id
    originals = {op.id: original for op in added if (original := only.get(by_attributes(matching.new, op)))}
    journal.copied.update(originals.values())
    return {copy: (original,) for copy, original in originals.items()}


def note_embedded_modules(
    matching: Pairing, journal: Journal, pair: Callable[[OpRecord, OpRecord], dict[int, OpRecord]]
) -> None:
    """Note that the ops in a new compile op's text come from the functions that the clusters ran.

    `pair` takes a module of those functions and the embedded one, and gives the original by the id of each copy.
    """
    for op in matching.new.leaves:
        if op.id in matching.earlier or not isinstance(text := op.attributes.get("mlir_module"), str):
            continue
        try:
            embedded = parse_module(text).snapshot()
        except WorkbenchError:
            continue  # Whoever compiles it reports that, at the op.
        if outlined := _outlined_functions(matching.old):
            earlier = pair(embedded.with_children(outlined), embedded)
            journal.embedded[text] = _with_origins(embedded, earlier)


def _outlined_functions(index: Index) -> tuple[OpRecord, ...]:
    names = index.device_functions
    return tuple(op for op in index.ops.values() if op.name == "func.func" and op.attributes["sym_name"] in names)


def _with_origins(op: OpRecord, earlier: dict[int, OpRecord]) -> OpRecord:
    if source := earlier.get(op.id):
        op = op._replace(origins=(source.id,), location=op.location if op.regions else source.location)
    return op.map_children(lambda child: _with_origins(child, earlier))


class Renumbering:
    """Gives the new ops of a pairing, with their values and blocks, the ids of their partners, or else `origins`."""

    def __init__(self, matching: Pairing, origins: Mapping[int, tuple[int, ...]]) -> None:
        self.earlier, self.parents, self.origins = matching.earlier, matching.new.parents, origins
        self.ids: dict[int, int] = {}
        """The old id of a value or a block, by its new one."""
        self.blocks: dict[int, BlockRecord] = {}
        for new_id, old in matching.earlier.items():
            new = matching.new.ops[new_id]
            self.adopt(old.results, new.results)
            for old_region, region in zip(old.regions, new.regions, strict=False):
                for old_block, block in zip(old_region, region, strict=False):
                    self.ids[block.id], self.blocks[block.id] = old_block.id, old_block
                    self.adopt(old_block.arguments, block.arguments)

    def adopt(self, olds: tuple[ValueRecord, ...], news: tuple[ValueRecord, ...]) -> None:
        self.ids.update((new.id, old.id) for old, new in zip(olds, news, strict=False))

    def values(self, values: tuple[ValueRecord, ...]) -> tuple[ValueRecord, ...]:
        return tuple([ValueRecord(self.ids.get(value.id, value.id), value.type) for value in values])

    def location(self, new: OpRecord) -> Location:
        return new.location

    def op(self, new: OpRecord) -> OpRecord:
        old = self.earlier.get(new.id)
        renumbered = OpRecord(
            old.id if old else new.id,
            new.name,
            self.values(new.operands),
            self.values(new.results),
            new.attributes,
            self.location(new),
            tuple([tuple(map(self.block, region)) for region in new.regions]),
            tuple([self.ids.get(block, block) for block in new.successors]),
            old.origins if old else self.origins.get(new.id, ()),
        )
        return old if old and old == renumbered else renumbered

    def block(self, new: BlockRecord) -> BlockRecord:
        block_id = self.ids.get(new.id, new.id)
        return BlockRecord(block_id, self.values(new.arguments), new.argument_locations, tuple(map(self.op, new.ops)))


class _DumpRenumbering(Renumbering):
    def location(self, new: OpRecord) -> Location:
        """An op with no location of its own stays at the place in the dump where it first appeared."""
        old = self.earlier.get(new.id)
        if new.name in (Island.NAME, YIELD):  # An island prints on one line if it has the location of its one op.
            island = new if new.regions else self.parents[new.id]
            if island.children and (inner := island.children[0]).location == new.location and inner.name != YIELD:
                return self.location(inner)
            if old and old.children and old.location == old.children[0].location:
                return new.location
        return old.location if old and isinstance(new.location, FileLocation) else new.location

    def block(self, new: BlockRecord) -> BlockRecord:
        old = self.blocks.get(new.id, new)
        locations = (*old.argument_locations, *new.argument_locations[len(old.arguments) :])[: len(new.arguments)]
        return super().block(new._replace(argument_locations=locations))
