"""The StableHLO for one tf op, as a block that takes its operands. A kernel is lowered once for each signature."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from workbench.dialects import tf
from workbench.dialects.stablehlo import REPLICA_ID
from workbench.ir import Block, Builder, Journal, Op
from workbench.ops.arrays import Array, Constant
from workbench.ops.binding import bind, needs_64_bits
from workbench.ops.context import Context, seeds_of
from workbench.ops.definition import DeviceBuilder, Random, definition
from workbench.ops.evaluate import errors_at, trace
from workbench.ops.lazy_jax import kernel_settings
from workbench.passes.legalization.random_streams import Stream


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
    binding = bind(op)
    constants = tuple((index, array.tobytes()) for index, array in constant_operands(op).items())
    # What takes a function, or the op itself, may differ in ways that the binding does not show.
    owner = (op.attributes if op.has(Random) else op.id) if binding.depends_on_op else None
    return _lower(_Signature((binding, op.operand_types, constants, owner), platform, [op]))


@dataclass(frozen=True)
class _Signature:
    key: tuple[object, ...]
    platform: str
    example: list[Op] = field(compare=False)
    """Emptied by lowering, so that the cache keeps no module alive."""


class _ReplicaContext(Context):
    """Replica 0 draws the op's own stream, and each other replica that of another key."""

    def __init__(self) -> None:
        super().__init__()
        self.replica: Array = None
        self.blocks = 0

    def device_seed(self, op: Op, blocks: int = 1) -> Array:
        self.blocks = max(self.blocks, blocks)
        return super().device_seed(op) ^ (self.replica * np.array([0, 1, 0, 0, 0, 0], np.uint32))


@lru_cache(maxsize=8192)
def _lower(signature: _Signature) -> Block:
    from workbench.xla import jaxlib

    op = signature.example.pop()
    constants, count, context = constant_operands(op), len(op.operands), _ReplicaContext()

    def compute(*arguments: Array) -> list[Array]:
        operands = [constants.get(index, argument) for index, argument in enumerate(arguments[:count])]
        if not op.has(Random):
            return trace(op, operands)
        context.replica = arguments[count]
        return trace(op, operands, context)

    types = [*op.operand_types, *[REPLICA_ID] * op.has(Random)]
    with Journal().recording(), kernel_settings():
        try:
            block = jaxlib.lower(compute, types, signature.platform, x64=needs_64_bits(op)).entry("main").body
        except NotImplementedError as problem:
            raise op.error(f"cannot be compiled for {signature.platform}: {problem}") from None
        for replica in block.arguments[count:]:
            replica.replace_uses(Builder.at_start(block, op).value("stablehlo.replica_id", [], replica.type))
        block.erase_arguments(range(count, len(types)))
        if op.has(Random):
            Stream(seeds_of(op), context.blocks).mark(block)
    return block
