"""Infeed and outfeed: two queues that each TPU core has, which the host fills and empties."""

from dataclasses import dataclass

from workbench.ops.definition import Trait
from workbench.ops.interfaces import HostTransfer

INFEED, OUTFEED = "<infeed>", "<outfeed>"
"""The keys of the host transfers that go through these queues."""


class DeviceFeed(HostTransfer):
    """In a device program, the op takes its results from the infeed, or puts its operands in the outfeed."""

    @property
    def keys(self) -> tuple[str | None, str | None]:
        return (None, INFEED) if self.op.results else (OUTFEED, None)


@dataclass
class HostFeed(Trait):
    """On the host, the op puts its operands in a core's infeed, or takes its results from a core's outfeed."""

    key: str
