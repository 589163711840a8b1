"""Transfers between a device program and the host ops that were compiled outside it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from workbench.dialects.stablehlo import core_count
from workbench.ir import Op
from workbench.ops.interfaces import HostTransfer
from workbench.ops.tf.sharding import sharding_in
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Run, Scope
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
        self._scheduler = run.scheduler
        self._messages: defaultdict[Channel, deque[Values]] = defaultdict(deque)
        self._receivers: defaultdict[Channel, deque[Future[Values]]] = defaultdict(deque)

    def send(self, channel: Channel, message: Values) -> None:
        if receivers := self._receivers[channel]:
            self._scheduler.resolve(receivers.popleft(), message)
        else:
            self._messages[channel].append(message)

    async def receive(self, channel: Channel, op: Op) -> Values:
        if messages := self._messages[channel]:
            return messages.popleft()
        arrival: Future[Values] = Future()
        self._receivers[channel].append(arrival)
        return await self._scheduler.wait(arrival, op, channel.describe)

    def is_awaited(self, endpoint: Endpoint) -> bool:
        """Whether the host waits for something from `endpoint`."""
        waiting = (channel for channel, receivers in self._receivers.items() if receivers)
        return any(channel.endpoint._replace(core=0) == endpoint and channel.sender == "device" for channel in waiting)

    async def exchange(
        self, endpoint: Endpoint, keys: tuple[str | None, str | None], sent: Values, op: Op, mapped_cores: int = 0
    ) -> Values:
        """The device's side of a transfer. With `mapped_cores`, each tensor has a row for the host of each core."""
        if mapped_cores:
            rows = [[stacked[core] for stacked in sent] for core in range(mapped_cores)]
            replies = await self.exchange_shards(endpoint, keys, rows, op)
            return [np.stack(own) for own in zip(*replies, strict=True)]
        send_key, receive_key = keys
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
