"""The queues of infeed and outfeed, and which core's queues an op means."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis.devices import parse_device
from workbench.analysis.devices_of_clusters import first_core
from workbench.dialects.tf import most_refined
from workbench.dialects.tf.replication import METADATA
from workbench.dialects.tf_device import Launch, Replicate
from workbench.ir import Function, Module, Op, Type, symbol_users, type_of
from workbench.ops.feeds import INFEED
from workbench.ops.infer import infer_types

Message = Sequence[Any]
"""The tensors that one op has enqueued."""


class Feed(NamedTuple):
    """One queue of the TPU core with this ordinal among those of its task."""

    key: str
    task: int
    ordinal: int

    @staticmethod
    def on(key: str, device: str, ordinal: int = -1) -> Feed | None:
        """Return the queue for an op on `device`. A negative `ordinal` means that device, and None if it is no TPU."""
        name = parse_device(device)
        if ordinal < 0 and name is not None and name.type == "TPU":
            ordinal = name.id or 0
        return Feed(key, (name and name.task) or 0, ordinal) if ordinal >= 0 else None

    def __str__(self) -> str:
        return f"the {self.key.strip('<>')} of TPU {self.ordinal}" + f" of task {self.task}" * bool(self.task)

    def describe(self) -> str:
        """Complete "waits for ..."."""
        return f"{'the host' if self.key == INFEED else 'a device program'} to put something in {self}"


NO_ORDINAL = "needs a 'device_ordinal' that is not negative, unless it is placed on a TPU core"


class Queues(defaultdict[Feed, deque[Message]]):
    """What waits in each queue, oldest first."""

    def __init__(self, contents: Mapping[Feed, Sequence[Message]] | None = None) -> None:
        super().__init__(deque, {feed: deque(messages) for feed, messages in (contents or {}).items()})

    def snapshot(self) -> dict[Feed, tuple[Message, ...]]:
        """Return the contents of the queues that are not empty."""
        return {feed: tuple(messages) for feed, messages in sorted(self.items()) if messages}


def message_of(tensors: Sequence[Any]) -> Message:
    """Return copies of `tensors`: a message may outlive the memory of the variable that it was read from."""
    return [np.array(tensor) for tensor in tensors]


def expected_types(dequeue: Op) -> Sequence[Type]:
    """Return the result types of `dequeue`, with the shapes that its attributes state."""
    return infer_types(dequeue, {}) or dequeue.result_types


def mismatch(feed: Feed, message: Message, expected: Sequence[Type]) -> str | None:
    """Return how `message` differs from what an op expects of it, as words that follow the op's name."""
    given = list(map(type_of, message))
    if len(given) == len(expected) and all(map(most_refined, given, expected)):
        return None
    return f"expects {list(expected)}, but {feed} has {given}"


def device_of(op: Op, replica: int) -> str:
    """Return the device that `op` is placed on, by itself or by a launch, with any alias resolved for `replica`."""
    holder = op if op.get("device") else op.enclosing(Launch)
    device = str(holder.get("device", "")) if holder else ""
    replicate = op.enclosing(Replicate)
    return replicate.devices[device][replica] if replicate and device in replicate.devices else device


def feed_of_replica(key: str, op: Op, replica: int) -> Feed:
    """Return the queue of the first core of `replica`, for an op of a TPU computation that is not compiled yet."""
    return Feed(key, *first_core(next(_computations_around(op), op), replica))


def _computations_around(op: Op) -> Iterator[Op]:
    """Yield the ops that say on which cores `op` runs: clusters, or the metadata that annotations name."""
    callers, holders = symbol_users(Module.around(op)), [op]
    for holder in holders:
        name, function = holder.get("_tpu_replicate") or holder.get("_replication_info"), holder.enclosing(Function)
        if "device_assignment" in holder:
            yield holder
        elif name and function:
            described = function.walk(METADATA)
            yield from (own for own in described if name in (own.get("_tpu_replicate"), own.get("_replication_info")))
        outer = callers.get(holder.symbol, ()) if isinstance(holder, Function) else [holder.parent]
        holders += [other for other in outer if other is not None and other not in holders]
