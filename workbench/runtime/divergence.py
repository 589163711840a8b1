"""Finding where the replicas of a StableHLO program may go different ways around a collective."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.ir import Block, Dense, Module, Op, Value, reachable_functions, referenced_functions
from workbench.passes.legalization.state_threading import holders_of

COLLECTIVES = tuple(
    f"stablehlo.{name}"
    for name in (
        "all_gather",
        "all_reduce",
        "all_to_all",
        "collective_broadcast",
        "collective_permute",
        "reduce_scatter",
    )
)
IF, CASE, WHILE = "stablehlo.if", "stablehlo.case", "stablehlo.while"
_SOURCES = (
    "func.call",
    *(f"stablehlo.{name}" for name in ("replica_id", "partition_id", "rng", "custom_call", "recv", "infeed")),
)

Groups = tuple[tuple[int, ...], ...]


class Fork(NamedTuple):
    """A branch or a loop whose decision is not known to be the same in all replicas."""

    op: Op
    collective: Op | None
    """The first that it may run."""
    groups: Groups
    """The replicas that have to decide alike."""
    exchanging: tuple[int, ...]
    """The regions that may run a collective."""
    is_decisive: bool
    """Whether deciding differently is certain to leave a replica waiting. If not, that depends on what is inside."""


def has_conditional_collectives(module: Module) -> bool:
    """Return whether any collective is somewhere else than directly in `main`."""
    main = module.lookup("main")
    return any(op.parent is not main for op in module.walk(*COLLECTIVES))


def replica_groups(collective: Op, replicas: int) -> Groups:
    """Return the sets of replicas that wait for each other at `collective`, in a canonical order."""
    listed = collective.get("replica_groups")
    if isinstance(listed, Dense) and listed.array.ndim == 2 and "channel_handle" not in collective:
        groups = tuple(sorted(tuple(sorted(row)) for row in listed.array.tolist()))
        if sorted(member for group in groups for member in group) == list(range(replicas)):
            return groups
    return (tuple(range(replicas)),)


def find_forks(module: Module, replicas: int) -> list[Fork]:
    """Return the forks around collectives. If there are any, also those of loops that hold none."""
    holders, varying = holders_of(list(module.walk(*COLLECTIVES)), module), _varying_values(module, replicas)
    forks = [
        _fork(op, holders, replicas)
        for op in module.walk(IF, CASE, WHILE)
        if decision_of(op).operands[0] in varying and (op in holders or op.name == WHILE)
    ]
    return forks if any(fork.collective for fork in forks) else []


def decision_of(op: Op) -> Op:
    """Return the op whose first operand says which way the branch or loop `op` goes."""
    return op.body.terminator if op.name == WHILE else op


def _fork(op: Op, holders: set[Op], replicas: int) -> Fork:
    collectives = [found for holder in (op, *reachable_functions([op])) for found in holder.walk(*COLLECTIVES)]
    partitions = {replica_groups(collective, replicas) for collective in collectives}
    groups = partitions.pop() if len(partitions) == 1 else (tuple(range(replicas)),)
    blocks = op.blocks
    exchanging = tuple(index for index, block in enumerate(blocks) if not holders.isdisjoint(block.ops))
    certain = [
        any(replica_groups(found, replicas) == groups for found in _certain_collectives(blocks[index]))
        for index in exchanging
    ]
    return Fork(op, next(iter(collectives), None), groups, exchanging, (any if op.name == WHILE else all)(certain))


def _certain_collectives(block: Block) -> Iterator[Op]:
    """Yield the collectives that run whenever `block` does."""
    blocks = [block]
    for reached in blocks:
        for op in reached.ops:
            if op.name in COLLECTIVES:
                yield op
            elif op.name == "func.call":
                called = [function.body for function in referenced_functions(op) if not function.is_declaration]
                blocks += [body for body in called if body not in blocks]


def _varying_values(module: Module, replicas: int) -> set[Value]:
    """Return the values that may differ between replicas. It errs toward too many."""

    def is_uniform(op: Op) -> bool:
        is_shared = op.name in ("stablehlo.all_reduce", "stablehlo.all_gather") and "channel_handle" not in op
        return is_shared and len(replica_groups(op, replicas)) == 1

    pending = [value for function in module.functions if not function.is_declaration for value in function.arguments]
    pending += [value for op in module.walk(*_SOURCES, *COLLECTIVES) if not is_uniform(op) for value in op.results]
    varying = set(pending)
    for value in pending:
        for user, index in value.uses:
            new = [] if is_uniform(user) else [other for other in _reached(user, index) if other not in varying]
            varying.update(new)
            pending += new
    return varying


def _reached(user: Op, index: int) -> list[Value]:
    """Return the values that depend on operand `index` of `user`."""
    holder = user.parent if user.name == "stablehlo.return" else user
    assert holder is not None
    if holder.name == WHILE and user is not holder.body.terminator:
        return [holder.results[index], *(region.block.arguments[index] for region in holder.regions)]
    return [holder.results[index]] if holder is not user and holder.name in (IF, CASE) else list(holder.results)
