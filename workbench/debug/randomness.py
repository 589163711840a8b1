"""Random ops: making them draw alike in every stage, and which results they reach."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from workbench.debug.identities import Identities
from workbench.dialects import tf
from workbench.dialects.stablehlo import case_of
from workbench.ir import Builder, Dense, DenseArray, Function, Module, Op, Value, referenced_functions, symbol_users
from workbench.ops.context import Context, seeds_of
from workbench.ops.definition import Random, definition
from workbench.passes.legalization.random_streams import RNG, Stream

_FORWARDING = ("tf_executor.fetch", "tf_executor.yield")


def draws_samples(name: str) -> bool:
    """Return whether ops of this name draw from a generator that no operand stands for."""
    return name == RNG or Random in definition(name).trait_by_class


def fix_seeds(module: Module, identities: Identities) -> Module:
    """Give each random op of `module` seeds that depend only on its identity and its own seeds, and return `module`."""
    for op in module.walk(RNG, *Random.names()):
        if op.name != RNG:
            op.update(dict(zip(("seed", "seed2"), _seeds(identities[op], seeds_of(op)), strict=True)))
        elif stream := Stream.of(op):
            stream._replace(seeds=_seeds(identities[op], stream.seeds)).assign(op)
        elif op.result.type.is_static:
            _replace_by_one_draw(op, np.random.default_rng(_seeds(identities[op], (0, 0))))
    return module


class ReplayContext(Context):
    """Draws on the host what a compiled program draws from the same seeds, and prints nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.replica = 0
        self.calls: Hashable = ()
        """Where the op that is being evaluated runs. Inlining gives each call of a function streams of its own."""

    def draw(self, op: Op, blocks: int) -> tuple[int, int]:
        key, counter = self.draw_from((op.id, self.replica, self.calls), seeds_of(op), blocks)
        return key ^ (self.replica << 32), counter

    def print(self, text: str, stream: str) -> None:
        """A check runs the program many times."""


def _seeds(identity: int, own: tuple[int, int]) -> tuple[int, int]:
    digest = hashlib.sha256(repr((identity, own)).encode()).digest()
    return int.from_bytes(digest[:7]) + 1, int.from_bytes(digest[8:15])


def _replace_by_one_draw(op: Op, generator: np.random.Generator) -> None:
    """XLA's own `rng` takes no seed, so scale a constant sample to its bounds, or to its mean and deviation."""
    builder, type_ = Builder.before(op), op.result.type
    shape, dtype = type_.static_shape or (), np.dtype(type_.dtype)
    first, second = (
        builder.value("stablehlo.broadcast_in_dim", [scalar], type_, {"broadcast_dimensions": DenseArray([])})
        for scalar in op.operands[:2]
    )
    is_normal, is_integer = "NORMAL" in str(case_of(op["rng_distribution"])), dtype.kind in "iub"
    sample: Any
    if is_integer:
        sample = generator.integers(2 ** (8 * dtype.itemsize - 1), size=shape)
    else:
        sample = generator.standard_normal(shape) if is_normal else generator.random(shape)
    constant = builder.value("stablehlo.constant", [], type_, {"value": Dense(np.asarray(sample).astype(dtype))})
    scale = second if is_normal else builder.value("stablehlo.subtract", [second, first], type_)
    scaled = builder.value("stablehlo.remainder" if is_integer else "stablehlo.multiply", [constant, scale], type_)
    op.replace_with(builder.value("stablehlo.add", [first, scaled], type_))


def random_results(module: Module, entry: Function) -> set[str]:
    """Names such as `output 0` and `variable 2`. It errs toward too many."""
    pending = [value for op in module.walk() if op.has(Random) for value in _affected_by(op)]
    callers = symbol_users(module) if pending else {}
    tainted = set(pending)
    while pending:
        value = pending.pop()
        reached = [other for user, index in value.uses for other in _reached(user, index, callers)]
        if tf.is_resource(value.type):
            reached += _handles_behind(value, callers)
        new = set(reached) - tainted
        tainted |= new
        pending += new
    outputs = {f"output {index}" for index, value in enumerate(entry.returned) if value in tainted}
    return outputs | {f"variable {value.index}" for value in entry.arguments if value in tainted}


def _affected_by(op: Op) -> list[Value]:
    """What `op` gives, and the variables that it may write."""
    inner = [block for holder in (op, *referenced_functions(op)) for block in holder.blocks]
    arguments = [argument for block in inner for argument in block.arguments]
    return [*op.results, *arguments, *(value for value in op.operands if tf.is_resource(value.type))]


def _reached(user: Op, index: int, callers: dict[str, list[Op]]) -> Iterator[Value]:
    parent = user.parent
    if user.next is not None or user.results or parent is None:
        yield from _affected_by(user)
    elif user.name in _FORWARDING:
        yield from parent.results[index : index + 1]
    else:
        for op in callers.get(parent.symbol, ()) if isinstance(parent, Function) else [parent]:
            yield from _affected_by(op)


def _handles_behind(handle: Value, callers: dict[str, list[Op]]) -> list[Value]:
    """The handles that `handle` may be another name for."""
    holder = handle.op or handle.block.parent
    if holder is None:
        return []
    sources = callers.get(holder.symbol, []) if isinstance(holder, Function) else [holder]
    return [value for op in sources for value in op.inputs if tf.is_resource(value.type)]
