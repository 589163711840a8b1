"""Transfers between a device program and the host ops that were compiled outside it, or that feed it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench.dialects.stablehlo import core_count
from workbench.ir import Op
from workbench.ops.feeds import INFEED, OUTFEED, HostFeed
from workbench.ops.interfaces import HostTransfer
from workbench.ops.tf.sharding import sharding_in
from workbench.runtime.feeds import NO_ORDINAL, Feed, device_of, expected_types, feed_of_replica, message_of, mismatch
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Run, Scope, Settings
from workbench.runtime.tiles import Tiling


class Endpoint(NamedTuple):
    """One replica of one program."""

    program: str | None
    """Its digest; None while it is still a cluster."""
    address: Hashable
    """The replica's number, or after export the task and the ordinal of its first core."""
    core: int = 0
    """Only under `map_outside_compilation` do the other cores talk to the host."""

    def __str__(self) -> str:
        core = f"core {self.core} of " * bool(self.core)
        if isinstance(self.address, tuple):
            return f"{core}{'the replica at ' * bool(core)}device {self.address[1]} of task {self.address[0]}"
        return f"{core}replica {self.address}"


class Channel(NamedTuple):
    endpoint: Endpoint
    sender: Literal["host", "device"]
    key: str

    def describe(self) -> str:
        if self.sender == "host":
            return f"the host to send '{self.key}' to {self.endpoint}"
        return f"{self.endpoint} to send '{self.key}'"


class Channels:
    """Sending never waits. Messages arrive in the order in which they were sent."""

    def __init__(self, run: Run) -> None:
        self._scheduler, self._queues, self._settings = run.scheduler, run.queues, run.settings
        self.executors: dict[Endpoint, tuple[Op, Scope]] = {}
        """For each replica of a compiled program, the execute op that last ran it, whose device has its feeds."""
        self._messages: defaultdict[Channel, deque[Values]] = defaultdict(deque)
        self._receivers: defaultdict[Channel | Feed, deque[Future[Values]]] = defaultdict(deque)

    def send(self, channel: Channel | Feed, message: Values) -> None:
        if receivers := self._receivers[channel]:
            self._scheduler.resolve(receivers.popleft(), message)
        else:
            self._queue(channel).append(message)

    async def receive(self, channel: Channel | Feed, op: Op) -> Values:
        if messages := self._queue(channel):
            return messages.popleft()
        arrival: Future[Values] = Future()
        self._receivers[channel].append(arrival)
        return await self._scheduler.wait(arrival, op, channel.describe)

    def is_awaited(self, endpoint: Endpoint) -> bool:
        """Whether the host waits for something from `endpoint`."""
        return any(
            endpoint in self.executors and channel == self._feed(OUTFEED, endpoint, self.executors[endpoint][0])
            if isinstance(channel, Feed)
            else channel.endpoint._replace(core=0) == endpoint and channel.sender == "device"
            for channel, receivers in self._receivers.items()
            if receivers
        )

    async def dequeue(self, feed: Feed, op: Op) -> Values:
        """Return the oldest entry of `feed`, which must be what `op` gives."""
        message = await self.receive(feed, op)
        # A callback's results are checked where it is answered.
        if op.dialect == "tf" and (problem := mismatch(feed, message, expected_types(op))):
            raise op.error(problem)
        return message

    async def exchange(
        self, endpoint: Endpoint, keys: tuple[str | None, str | None], sent: Values, op: Op, mapped_cores: int = 0
    ) -> Values:
        """The device's side of a transfer. With `mapped_cores`, each tensor has a row for the host of each core."""
        if mapped_cores:
            rows = [[stacked[core] for stacked in sent] for core in range(mapped_cores)]
            replies = await self.exchange_shards(endpoint, keys, rows, op)
            return [np.stack(own) for own in zip(*replies, strict=True)]
        send_key, receive_key = keys
        if receive_key == INFEED:
            return await self.dequeue(self._feed(INFEED, endpoint, op), op)
        if send_key == OUTFEED:
            self.send(self._feed(OUTFEED, endpoint, op), message_of(sent))
            return []
        if send_key is not None:
            self.send(Channel(endpoint, "device", send_key), sent)
        return [] if receive_key is None else await self.receive(Channel(endpoint, "host", receive_key), op)

    async def exchange_shards(
        self, endpoint: Endpoint, keys: tuple[str | None, str | None], by_core: Sequence[Values], op: Op
    ) -> list[Values]:
        """As `exchange`, for each core of a replica with its own host."""
        return await self._scheduler.gather(
            self.exchange(endpoint._replace(core=core), keys, sent, op) for core, sent in enumerate(by_core)
        )

    def _queue(self, channel: Channel | Feed) -> deque[Values]:
        return self._queues[channel] if isinstance(channel, Feed) else self._messages[channel]

    def _feed(self, key: str, endpoint: Endpoint, op: Op) -> Feed:
        if endpoint not in self.executors:
            return self._settings.prepared(_feed_before_compilation, (key, op, endpoint.address))
        execute, scope = self.executors[endpoint]
        return Feed.on(key, device_of(execute, scope.replica)) or Feed(key, 0, scope.replica)


def _feed_before_compilation(subject: tuple[str, Op, Any], settings: Settings) -> Feed:
    return feed_of_replica(*subject)


@rule(HostFeed)
async def feed_from_host(op: Op, operands: Values, scope: Scope) -> Values:
    key, channels = HostFeed.cast(op).key, scope.run.part(Channels)
    ordinal = np.asarray(operands[0]).item() if key == OUTFEED and operands else op.get("device_ordinal", -1)
    if (feed := Feed.on(key, device_of(op, scope.replica), int(ordinal))) is None:
        raise op.error(NO_ORDINAL)
    if key == OUTFEED:
        return await channels.dequeue(feed, op)
    channels.send(feed, message_of(operands))
    return []


@rule(HostTransfer)
async def transfer(op: Op, operands: Values, scope: Scope) -> Values:
    keys = HostTransfer.cast(op).keys
    if not op.get("manual_sharding") or (cores := _core_count(op, operands)) == 1:
        return await exchange_with_host(op, keys, operands, scope)
    by_core = [[value[core] if isinstance(value, PerCore) else value for value in operands] for core in range(cores)]
    replies = await scope.run.part(Channels).exchange_shards(_endpoint_of(scope), keys, by_core, op)
    scope.run.has_split_values = True
    return [PerCore(shards) for shards in zip(*replies, strict=True)]


async def exchange_with_host(
    op: Op, keys: tuple[str | None, str | None], sent: Values, scope: Scope, mapped_cores: int = 0
) -> Values:
    return await scope.run.part(Channels).exchange(_endpoint_of(scope), keys, sent, op, mapped_cores)


def _endpoint_of(scope: Scope) -> Endpoint:
    return scope.endpoint if isinstance(scope.endpoint, Endpoint) else Endpoint(None, scope.replica)


def _core_count(op: Op, operands: Values) -> int:
    """Return among how many cores a mapped transfer is split. Before its module says so, its neighbours do."""
    counts = [len(value) for value in operands if isinstance(value, PerCore)]
    shardings = [sharding_in(user, text) for user in op.users if isinstance(text := user.get("manual_sharding"), str)]
    return max([core_count(op), *counts, *(len(Tiling.of(sharding).cores) for sharding in shardings)])
