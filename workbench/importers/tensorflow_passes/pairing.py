"""Which op after one of TensorFlow's passes is which op before it, and what each new op was made from.

MLIR gives a new op the location of the op that it is made from, alone, in a call site, or fused with others. Where
several ops have one location, the address in TensorFlow's memory tells which of them stayed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from workbench.importers.op_matching import Pairing
from workbench.importers.reconciling import Renumbering, note_embedded_modules, note_replacements
from workbench.ir import UNKNOWN, Journal, Location, OpRecord, WorkbenchError
from workbench.ir.locations import CallSiteLocation, FusedLocation

MOST_ORIGINS = 8
"""A location that more candidates share says nothing."""

Addresses = dict[int, int]
"""An op's id, by its address."""


def addresses_of(module: OpRecord, addresses: Sequence[int]) -> Addresses:
    """`addresses` are in the order of the text, the module's first."""
    ops = [module, *module.walk()]
    if len(ops) != len(addresses):
        raise WorkbenchError(f"TensorFlow finds {len(addresses)} ops in a module in which we find {len(ops)}")
    return {address: op.id for address, op in zip(addresses, ops, strict=True)}


def follow(
    old: OpRecord, old_addresses: Addresses, new: OpRecord, addresses: Sequence[int], journal: Journal
) -> tuple[OpRecord, Addresses]:
    """Return `new` with the ids of `old` for the ops that stayed, and its addresses. `journal` gets the lineage."""
    pairing = Pairing(old, new)
    for address, op_id in addresses_of(new, addresses).items():
        if address in old_addresses:
            before, after = pairing.old.ops[old_addresses[address]], pairing.new.ops[op_id]
            if _is_same_op(before, after):
                pairing.pair(before, after)
    # MLIR cannot change an op's results in place, so it builds the op again, with the same name and location.
    olds, news = ([op for op in side.order if op.location is not UNKNOWN] for side in (pairing.old, pairing.new))
    pairing.pair_alike(olds, news, lambda side, op: (op.name, op.location), only_unique=True)
    note_replacements(pairing, journal)
    origins = _origins(pairing, journal)
    note_embedded_modules(pairing, journal, _originals_of_embedded)
    renumbered = Renumbering(pairing, origins).op(new)
    return renumbered, addresses_of(renumbered, addresses)


def _is_same_op(before: OpRecord, after: OpRecord) -> bool:
    """The address of an erased op may be given to another, so the location must agree too."""
    if before.location is UNKNOWN or after.location is UNKNOWN:  # Hoisting a constant drops its location.
        return all(before.attributes.get(name) == after.attributes.get(name) for name in ("value", "sym_name"))
    return before.location == after.location or any(
        _mark(before.location) in parts for parts in _layers(after.location)
    )


def _parts(location: Location) -> tuple[Location, ...]:
    return location.children if isinstance(location, FusedLocation) and location.children else (location,)


def _mark(location: Location) -> Location:
    """Return the part of a location that survives fusing. TensorFlow fuses a node's type, and then its name."""
    return _parts(location)[-1]


def _layers(location: Location) -> Iterator[Sequence[Location]]:
    """Yield the parts of `location`, then those that it had before it was last inlined, and so on."""
    parts: Sequence[Location] = _parts(location)
    while parts:
        yield parts
        parts = [inner for part in parts if isinstance(part, CallSiteLocation) for inner in _parts(part.children[0])]


class _Places:
    """Ops by their locations."""

    def __init__(self, ops: Iterable[OpRecord]) -> None:
        self.exact: dict[Location, list[OpRecord]] = defaultdict(list)
        self.marked: dict[Location, list[OpRecord]] = defaultdict(list)
        for op in ops:
            if op.location is not UNKNOWN:
                self.exact[op.location].append(op)
                self.marked[_mark(op.location)].append(op)

    def behind(self, location: Location) -> list[OpRecord]:
        """Return the ops at `location`, or else at the locations that it was last built from."""
        layers = ([op for part in parts for op in self.marked.get(part, ())] for parts in _layers(location))
        return self.exact.get(location) or next(filter(None, layers), [])


def _origins(pairing: Pairing, journal: Journal) -> dict[int, tuple[int, ...]]:
    """Return, for the id of each new op, the old ops that it was made from."""
    made = [op for op in pairing.new.order if op.id not in pairing.earlier]
    places, leaves = _Places(pairing.old.order if made else ()), {op.id for op in pairing.old.leaves}

    @cache
    def origins(name: str, location: Location) -> tuple[int, ...]:
        there = places.behind(location)
        copied = [op.id for op in there if op.name == name]
        # An island or a launch has the location of the op in it, which is the one that computes.
        candidates = copied or [op.id for op in there if op.id in leaves] or [op.id for op in there]
        candidates = [op_id for op_id in candidates if op_id not in pairing.kept] or candidates
        if len(candidates) > MOST_ORIGINS:
            return ()
        journal.copied.update(candidates if copied else ())
        return tuple(candidates)

    return {op.id: origins(op.name, op.location) for op in made}


def _originals_of_embedded(outlined: OpRecord, embedded: OpRecord) -> dict[int, OpRecord]:
    """Return the original by the id of each copy. A copied function has the same ops at the same locations."""

    def outline(function: OpRecord) -> tuple[tuple[str, Location], ...]:
        return tuple((op.name, op.location) for op in function.walk())

    functions = {outline(function): function for function in outlined.children}
    originals: dict[int, OpRecord] = {}
    for copy in embedded.children:
        if original := functions.get(outline(copy)):
            pairs = zip((copy, *copy.walk()), (original, *original.walk()), strict=True)
            originals |= {new.id: old for new, old in pairs}
    return originals
