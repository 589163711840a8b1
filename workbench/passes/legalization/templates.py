"""The StableHLO for one tf op, as a block that takes its operands. A kernel is lowered once for each signature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from workbench.dialects import tf
from workbench.ir import Block, Builder, Journal, Op, Value
from workbench.kernels import Array, Constant, Context, find_kernel, is_random, trace
from workbench.kernels.binding import bind
from workbench.kernels.lazy_jax import kernel_settings
from workbench.passes.legalization import collectives, sharding
from workbench.passes.legalization.called_modules import called_module

Writer = Callable[[Builder, Op, tuple[Value, ...]], Sequence[Value]]

_WRITERS: dict[str, Writer] = {
    "tf.AllToAll": collectives.all_to_all,
    "tf.CollectiveAllToAllV2": collectives.all_to_all,
    "tf.CollectiveAssignGroupV2": collectives.assign_group,
    "tf.CollectiveGatherV2": collectives.all_gather,
    "tf.CollectivePermute": collectives.permute,
    "tf.CollectiveReduceScatterV2": collectives.reduce_scatter,
    "tf.CollectiveReduceV2": collectives.all_reduce,
    "tf.CrossReplicaSum": collectives.all_reduce,
    "tf.XlaAllReduce": collectives.all_reduce,
    "tf.XlaReduceScatter": collectives.reduce_scatter,
    "tf.XlaReplicaId": collectives.replica_id,
    "tf.XlaSharding": sharding.xla_sharding,
    "tf.XlaSpmdFullToShardShape": sharding.full_to_shard,
    "tf.XlaSpmdShardToFullShape": sharding.shard_to_full,
}


def is_written_out(op: Op) -> bool:
    """Whether the StableHLO of `op` comes from here, not from a kernel."""
    return op.name in _WRITERS or op.name == "tf.XlaCallModule"


def preferred_constants(op: Op) -> Sequence[int]:
    """The operands that the kernel of `op` takes as NumPy arrays where they are known."""
    return bind(op).constants if find_kernel(op.name) and not is_written_out(op) else ()


def constant_operands(op: Op) -> dict[int, Constant]:
    arrays = {index: tf.constant_value(op.operands[index]) for index in preferred_constants(op)}
    return {index: array for index, array in arrays.items() if array is not None}


def template(op: Op, platform: str = "cpu") -> Block:
    """The block for `op`, whose operands have static types. It is shared: copy its ops, and do not edit them."""
    if is_written_out(op):
        with Journal().recording():
            return _write_out(op, platform)
    binding = bind(op)
    constants = tuple((index, array.tobytes()) for index, array in constant_operands(op).items())
    # What takes a function, or the op itself, may differ in ways that the binding does not show.
    owner = (op.attributes if is_random(op) else op.id) if binding.depends_on_op else None
    return _lower(_Signature((binding, op.operand_types, constants, owner), platform, [op]))


def _write_out(op: Op, platform: str) -> Block:
    if op.name == "tf.XlaCallModule":
        return called_module(op, platform)
    block = Block(op.operand_types)
    builder = Builder.at_end(block, op)
    builder.op("func.return", _WRITERS[op.name](builder, op, block.arguments))
    return block


@dataclass(frozen=True)
class _Signature:
    key: tuple[object, ...]
    platform: str
    example: list[Op] = field(compare=False)
    """Emptied by lowering, so that the cache keeps no module alive."""


class _ReplicaContext(Context):
    """Replicas draw different random numbers, even where their generators are in the same state."""

    def __init__(self, replica: Array) -> None:
        super().__init__()
        self.replica = replica

    def device_seed(self, op: Op) -> Array:
        return super().device_seed(op) ^ self.replica


@lru_cache(maxsize=8192)
def _lower(signature: _Signature) -> Block:
    from workbench.xla import jaxlib

    op = signature.example.pop()
    constants, count = constant_operands(op), len(op.operands)

    def compute(*arguments: Array) -> list[Array]:
        operands = [constants.get(index, argument) for index, argument in enumerate(arguments[:count])]
        return trace(op, operands, _ReplicaContext(arguments[count]) if is_random(op) else None)

    types = [*op.operand_types, *[collectives.REPLICA_ID] * is_random(op)]
    with Journal().recording(), kernel_settings():
        try:
            block = jaxlib.lower(compute, types, signature.platform).entry("main").body
        except NotImplementedError as problem:
            raise op.error(f"cannot be compiled for {signature.platform}: {problem}") from None
        for replica in block.arguments[count:]:
            replica.replace_uses(Builder.at_start(block, op).value("stablehlo.replica_id", [], replica.type))
        block.erase_arguments(range(count, len(types)))
    return block
