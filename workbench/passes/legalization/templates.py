"""The StableHLO for one tf op, as a block that takes its operands. A kernel is lowered once for each signature."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from workbench.dialects import tf
from workbench.dialects.stablehlo import REPLICA_ID
from workbench.ir import Block, Builder, Journal, Op, Value, WorkbenchError
from workbench.ops.arrays import REFUSALS, Array, Constant
from workbench.ops.binding import bind, needs_64_bits
from workbench.ops.context import Context, seeds_of
from workbench.ops.definition import DeviceBuilder, Random, definition
from workbench.ops.evaluate import errors_at, trace
from workbench.ops.lazy_jax import kernel_settings
from workbench.passes.legalization.random_streams import Stream

_MOST_KEPT = 8192
_kept: OrderedDict[Hashable, Block] = OrderedDict()
"""The templates by signature, the latest used last."""


def preferred_constants(op: Op) -> Sequence[int]:
    """The operands that the kernel of `op` takes as NumPy arrays where they are known."""
    defined = definition(op.name)
    return bind(op).constants if defined.compute and not defined.lower else ()


def constant_operands(op: Op) -> dict[int, Constant]:
    arrays = {index: tf.constant_value(op.operands[index]) for index in preferred_constants(op)}
    return {index: array for index, array in arrays.items() if array is not None}


def template(op: Op, platform: str = "cpu") -> Block:
    """The block for `op`, whose operands have static types. It is shared: copy its ops, and do not edit them."""
    if lower := definition(op.name).lower:
        with Journal().recording(), errors_at(op, op.operand_types):
            block = Block(op.operand_types)
            builder = DeviceBuilder(block, None, op, platform)
            builder.op("func.return", lower(builder, op, block.arguments))
        return block
    signature = _signature(op, platform)
    if signature not in _kept:
        _keep({signature: _lower_alone(op, platform)})
    _kept.move_to_end(signature)
    return _kept[signature]


def prepare_templates(ops: Iterable[Op], platform: str) -> None:
    """Lower together the kernels that `template` is about to be asked for. Setting JAX up costs more than one kernel.

    This raises no error of an op's. If a kernel fails or has effects, each is left for `template` to lower alone.
    """
    with suppress(WorkbenchError, *REFUSALS):
        plain = {_signature(op, platform): op for op in ops if _is_plain(op)}
        batches: dict[bool, dict[Hashable, Op]] = {}
        for signature, op in islice(plain.items(), _MOST_KEPT):
            if signature not in _kept:
                batches.setdefault(needs_64_bits(op), {})[signature] = op
        for batch in batches.values():
            whole = _lower(list(batch.values()), platform, None)
            if not any(map(_has_effects, whole.ops)):
                _keep(dict(zip(batch, _split(whole, batch.values()), strict=True)))


def _is_plain(op: Op) -> bool:
    """Return whether the kernel of `op` is a function of its operands and attributes alone."""
    defined = definition(op.name)
    return bool(defined.compute) and not (defined.lower or op.regions or op.has(Random) or bind(op).depends_on_op)


def _signature(op: Op, platform: str) -> Hashable:
    binding = bind(op)
    constants = tuple((index, array.tobytes()) for index, array in constant_operands(op).items())
    # What takes a function, or the op itself, may differ in ways that the binding does not show.
    owner = (op.attributes if op.has(Random) else op.id) if binding.depends_on_op else None
    return binding, op.operand_types, constants, owner, platform


def _keep(templates: Mapping[Hashable, Block]) -> None:
    _kept.update(templates)
    while len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)


class _ReplicaContext(Context):
    """Replica 0 draws the op's own stream, and each other replica that of another key."""

    def __init__(self) -> None:
        super().__init__()
        self.replica: Array = None
        self.blocks = 0

    def device_seed(self, op: Op, blocks: int = 1) -> Array:
        self.blocks = max(self.blocks, blocks)
        return super().device_seed(op) ^ (self.replica * np.array([0, 1, 0, 0, 0, 0], np.uint32))


def _lower_alone(op: Op, platform: str) -> Block:
    context = _ReplicaContext() if op.has(Random) else None
    try:
        whole = _lower([op], platform, context)
    except REFUSALS as problem:  # JAX finds some faults of the operands only when it lowers.
        raise op.error(f"cannot be compiled for {platform}: {problem}") from None
    if context:
        with Journal().recording():
            replica = whole.arguments[-1]
            replica.replace_uses(Builder.at_start(whole, op).value("stablehlo.replica_id", [], replica.type))
            Stream(seeds_of(op), context.blocks).mark(whole)
    return _split(whole, [op])[0]


def _lower(ops: Sequence[Op], platform: str, context: _ReplicaContext | None) -> Block:
    """Return one block that takes the operands of all `ops`, then the replica for a `context`, and gives their results."""
    from workbench.xla import jaxlib

    def compute(*arguments: Array) -> list[Array]:
        if context:
            context.replica = arguments[-1]
        remaining, results = iter(arguments), []
        for op in ops:
            operands = dict(enumerate(islice(remaining, len(op.operands)))) | constant_operands(op)
            results += trace(op, list(operands.values()), context)
        return results

    types = [*(type_ for op in ops for type_ in op.operand_types), *[REPLICA_ID] * bool(context)]
    with Journal().recording(), kernel_settings():
        return jaxlib.lower(compute, types, platform, x64=needs_64_bits(ops[0])).entry("main").body


def _split(whole: Block, ops: Iterable[Op]) -> list[Block]:
    """Return a block for each of the `ops` that `whole` computes, with copies of all that its results depend on."""
    arguments, results = iter(whole.arguments), iter(whole.terminator.operands)
    positions = {made: position for position, made in enumerate(whole.ops)}
    effects, blocks = list(filter(_has_effects, positions)), []
    with Journal().recording():
        for op in ops:
            block, returned = Block(op.operand_types), list(islice(results, len(op.results)))
            values = dict(zip(islice(arguments, len(op.operands)), block.arguments, strict=True))
            for made in sorted(_needed(returned, effects), key=positions.__getitem__):
                block.append(made.clone(values))
            Builder.at_end(block, op).op("func.return", [values[value] for value in returned])
            blocks.append(block)
    return blocks


def _needed(values: Sequence[Value], effects: Sequence[Op]) -> set[Op]:
    found: set[Op] = set()
    pending = [*effects, *(value.op for value in values)]
    while pending:
        if (op := pending.pop()) is not None and op not in found:
            found.add(op)
            pending += [value.op for value in op.inputs]
    return found


def _has_effects(op: Op) -> bool:
    return any(own.get("has_side_effect") for own in (op, *op.walk()))
