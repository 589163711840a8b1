"""Transfers between a device program and the host ops that were compiled outside it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Literal, NamedTuple

from workbench.ir import Op
from workbench.ops.interfaces import HostTransfer
from workbench.runtime.rules import Values, rule
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Run, Scope


class Endpoint(NamedTuple):
    """One replica of one program."""

    program: str | None
    """Its digest; None while it is still a cluster."""
    address: Hashable
    """The replica's number, or after export the task and the ordinal of its device."""

    def __str__(self) -> str:
        if isinstance(self.address, tuple):
            return f"device {self.address[1]} of task {self.address[0]}"
        return f"replica {self.address}"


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
        return any(channel.endpoint == endpoint and channel.sender == "device" for channel in waiting)

    async def exchange(self, endpoint: Endpoint, keys: tuple[str | None, str | None], sent: Values, op: Op) -> Values:
        """The device's side of a transfer."""
        send_key, receive_key = keys
        if send_key is not None:
            self.send(Channel(endpoint, "device", send_key), sent)
        return [] if receive_key is None else await self.receive(Channel(endpoint, "host", receive_key), op)


@rule(*HostTransfer.names())
async def transfer(op: Op, operands: Values, scope: Scope) -> Values:
    return await exchange_with_host(op, HostTransfer.cast(op).keys, operands, scope)


async def exchange_with_host(op: Op, keys: tuple[str | None, str | None], sent: Values, scope: Scope) -> Values:
    endpoint = scope.endpoint if isinstance(scope.endpoint, Endpoint) else Endpoint(None, scope.replica)
    return await scope.run.part(Channels).exchange(endpoint, keys, sent, op)
