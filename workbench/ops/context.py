"""What a kernel needs from the program around it: variables, random state and a place to print."""

from __future__ import annotations

import secrets
import sys
import threading

import numpy as np

from workbench.dialects.tf import attribute
from workbench.ir import Op
from workbench.ops.arrays import Array
from workbench.ops.handles import Variable
from workbench.ops.lazy_jax import lax


class Context:
    """The state that outlives one op. Keep one for all runs of a program, and override what should differ."""

    def __init__(self) -> None:
        self.variables: dict[tuple[str, str], Variable] = {}
        """Those that ops have named, by container and name."""
        self._streams: dict[int, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def print(self, text: str, stream: str) -> None:
        """Write to `stream`, which is `stdout`, `stderr` or one of TensorFlow's logs."""
        (sys.stdout if stream == "stdout" else sys.stderr).write(text)

    def draw(self, op: Op, blocks: int) -> tuple[int, int]:
        """The Philox key and counter for a stateful random op on the host, whose stream then moves on by `blocks`."""
        with self._lock:
            if op.id not in self._streams:
                seeds = [attribute(op, name) % 2**64 for name in ("seed", "seed2")]
                key, high = seeds if any(seeds) else (secrets.randbits(64), secrets.randbits(64))
                self._streams[op.id] = key, high << 64
            key, counter = self._streams[op.id]
            self._streams[op.id] = key, (counter + blocks) % 2**128
        return key, counter

    def device_seed(self, op: Op) -> Array:
        """Six uint32 words that differ each time the compiled program reaches `op`. Like TensorFlow's XLA kernels,
        this ignores the op's seeds."""
        return lax.rng_uniform(np.uint32(0), np.uint32(2**32 - 1), (6,))
