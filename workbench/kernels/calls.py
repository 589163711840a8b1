"""What a kernel needs from the program around it: functions, variables, random state and a place to print."""

from __future__ import annotations

import secrets
import sys
import threading
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.ir import Block, Function, Op, Value, callee, resolve
from workbench.kernels.arrays import Array
from workbench.kernels.execution import trace
from workbench.kernels.handles import Variable
from workbench.kernels.inference import fold
from workbench.kernels.lazy_jax import jnp, lax

_CALLEES = {"func.call": "callee", "tf.LegacyCall": "f", "tf.PartitionedCall": "f", "tf.StatefulPartitionedCall": "f"}
_WRAPPERS = ("tf_executor.graph", "tf_executor.island", "tf_device.launch", "tf_device.cluster")


class Context:
    """The state that outlives one op. Keep one for all runs of a program, and override what should differ."""

    def __init__(self) -> None:
        self.variables: dict[tuple[str, str], Variable] = {}
        """Those that ops have named, by container and name."""
        self._streams: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def print(self, text: str, stream: str) -> None:
        """Write to `stream`, which is `stdout`, `stderr` or one of TensorFlow's logs."""
        (sys.stdout if stream == "stdout" else sys.stderr).write(text)

    def draw(self, op: Op, blocks: int) -> tuple[int, int]:
        """The Philox key and counter for a stateful random op on the host, whose stream then moves on by `blocks`."""
        return self.draw_from(op.id, seeds_of(op), blocks)

    def draw_from(self, stream: Hashable, seeds: tuple[int, int], blocks: int) -> tuple[int, int]:
        """As `draw`, for the stream of any name. It starts from `seeds`, or from fresh ones if both are 0."""
        with self._lock:
            if stream not in self._streams:
                key, high = seeds if any(seeds) else self.fresh_seeds()
                self._streams[stream] = key, high << 64
            key, counter = self._streams[stream]
            self._streams[stream] = key, (counter + blocks) % 2**128
        return key, counter

    def fresh_seeds(self) -> tuple[int, int]:
        """Return two 64-bit seeds for an op that has none."""
        return secrets.randbits(64), secrets.randbits(64)

    def device_seed(self, op: Op, blocks: int = 1) -> Array:
        """As `draw`, in a compiled program: the key and the counter as six uint32 words, low ones first."""
        return lax.rng_uniform(np.uint32(0), np.uint32(2**32 - 1), (6,))

    def call(self, function: Function, arguments: Sequence[Array]) -> list[Array]:
        """The results of `function` under JAX's tracing: the reducer of an `XlaReduce`, for example."""
        return self._trace_block(function.body, {}, *arguments)

    def _trace_block(self, block: Block, values: dict[Value, Any], *arguments: Array) -> list[Array]:
        values.update(zip(block.arguments, arguments, strict=False))
        for op in block.ops:
            if op is not block.terminator:
                # Control tokens come last, and have no values.
                results = self._trace_op(op, [values[operand] for operand in op.operands if operand in values], values)
                values.update(zip(op.results, results, strict=False))
        return [values[operand] for operand in block.terminator.operands if operand in values]

    def _trace_op(self, op: Op, operands: list[Array], values: dict[Value, Any]) -> list[Array]:
        if op.name in _WRAPPERS:
            return self._trace_block(op.body, values)
        if op.name in _CALLEES:
            return self.call(callee(op, _CALLEES[op.name]), operands)
        if op.name in ("tf.If", "tf.IfRegion", "tf.Case", "tf.CaseRegion"):
            return self._trace_branches(op, operands, values)
        if op.name in ("tf.While", "tf.WhileRegion"):
            condition, body = (partial(self._trace_block, block, values) for block in _blocks(op, "cond", "body"))
            return list(lax.while_loop(lambda state: condition(*state)[0] != 0, lambda state: body(*state), operands))
        known = {index: value for index, value in enumerate(operands) if isinstance(value, np.ndarray)}
        return (fold(op, known) if len(known) == len(operands) else None) or trace(op, operands, self)

    def _trace_branches(self, op: Op, operands: list[Array], values: dict[Value, Any]) -> list[Array]:
        choice, *arguments = operands
        if op.name.startswith("tf.If"):
            blocks, index = _blocks(op, "then_branch", "else_branch"), jnp.where(choice, 0, 1)
        else:
            blocks = _blocks(op) or [resolve(op, branch).body for branch in op["branches"]]
            index = jnp.where(choice < 0, len(blocks) - 1, choice)
        return list(lax.switch(index, [partial(self._trace_block, block, values) for block in blocks], *arguments))


def seeds_of(op: Op) -> tuple[int, int]:
    """Return the `seed` and `seed2` of `op` as unsigned numbers."""
    return op.get("seed", 0) % 2**64, op.get("seed2", 0) % 2**64


def _blocks(op: Op, *attributes: str) -> list[Block]:
    return [region.block for region in op.regions] or [callee(op, name).body for name in attributes]
