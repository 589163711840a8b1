"""What a kernel needs from the program around it: variables, random state and a place to print."""

from __future__ import annotations

import secrets
import sys
import threading
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from workbench.ir import Op
from workbench.ops.arrays import Array
from workbench.ops.handles import StaticTable, Variable
from workbench.ops.lazy_jax import lax


class Context:
    """The state that outlives one op. Keep one for all runs of a program, and override what should differ."""

    def __init__(self) -> None:
        self.variables: dict[tuple[str, str], Variable] = {}
        """Those that ops have named, by container and name."""
        self.tables: dict[tuple[str, str], StaticTable] = {}
        """Likewise."""
        self._streams: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def print(self, text: str, stream: str) -> None:
        """Write to `stream`, which is `stdout`, `stderr`, one of TensorFlow's logs, or `file://` and a path."""
        if stream.startswith("file://"):
            with Path(stream.removeprefix("file://")).open("a", encoding="utf-8", newline="") as file:
                file.write(text)
        else:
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


def seeds_of(op: Op) -> tuple[int, int]:
    """Return the `seed` and `seed2` of `op` as unsigned numbers."""
    return op.get("seed", 0) % 2**64, op.get("seed2", 0) % 2**64
