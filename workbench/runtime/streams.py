"""The streams of stateful random ops, which the host keeps from one launch of a program to the next."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.stablehlo import constant, padded, sliced
from workbench.ir import Builder, Dense, Module, Op, TensorType, Type, Value
from workbench.ops.context import Context
from workbench.passes.legalization.random_streams import RNG, WORDS, Stream
from workbench.passes.legalization.state_threading import thread_state
from workbench.runtime.job import digest_in_job, is_in_job

_U64 = Type("ui64")
_ROW = "workbench.row"
_seeded_so_far: Counter[str] = Counter()


class JobContext(Context):
    """Every process of a job evaluates the whole host module, so all of them get the same fresh seeds."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._module = module

    def fresh_seeds(self) -> tuple[int, int]:
        if not is_in_job():
            return super().fresh_seeds()
        from workbench.xla import jaxlib

        # Counted for each module, so that one which only some processes run leaves the others in step.
        _seeded_so_far[self._digest] += 1
        name = f"{jaxlib.job_secret()} {self._digest} {_seeded_so_far[self._digest]}"
        digest = hashlib.sha256(name.encode()).digest()
        return int.from_bytes(digest[:8]), int.from_bytes(digest[8:16])

    @cached_property
    def _digest(self) -> str:
        return digest_in_job(self._module)


def has_streams(module: Module) -> bool:
    return any(map(Stream.of, module.walk(RNG)))


class DeviceStreams:
    """Rewrites a program to take the state of its streams as a last argument, and to return it as a last result.

    The state has a row for each stream: the key, and the low and the high half of the counter.
    """

    def __init__(self, module: Module) -> None:
        self._streams: list[Stream] = []
        for op in module.walk(RNG):
            if stream := Stream.of(op):
                op[_ROW] = len(self._streams)  # Threading may copy the op, and its copies share the stream.
                self._streams.append(stream)
        # These names stay the same when the program is compiled again for other shapes.
        counts: defaultdict[tuple[int, int], itertools.count[int]] = defaultdict(itertools.count)
        self._names = [(stream.seeds, next(counts[stream.seeds])) for stream in self._streams]
        thread_state(module, TensorType([len(self._streams), 3], _U64), lambda op: _ROW in op, self._draw)

    def state(self, context: Context, owner: Hashable) -> NDArray[np.uint64]:
        """Return the state for the next launch by `owner`."""
        places = [context.draw_from((owner, name), name[0], 0) for name in self._names]
        return np.array([(key, counter % 2**64, counter >> 64) for key, counter in places], np.uint64)

    def advance(self, context: Context, owner: Hashable, before: NDArray[np.uint64], after: Sequence[Any]) -> None:
        """Move each stream past all that any device drew from it. `after` has each device's final state."""
        used = (np.stack(after) - before)[..., 1].max(0)
        for name, blocks in zip(self._names, used.tolist(), strict=True):
            context.draw_from((owner, name), name[0], blocks)

    def _draw(self, op: Op, state: Value) -> Value:
        builder, row = Builder.before(op), int(op[_ROW])
        own = sliced(builder, state, TensorType([1, 3], _U64), [row, 0])
        halves = builder.value("stablehlo.bitcast_convert", [own], TensorType([1, 3, 2], WORDS.element))
        step = constant(builder, Dense(np.array([[0, self._streams[row].blocks, 0]], np.uint64)))
        moved = builder.value("stablehlo.add", [state, padded(builder, step, state.type, [row, 0])], state.type)
        op.replace_with(builder.value("stablehlo.reshape", [halves], WORDS))
        return moved
