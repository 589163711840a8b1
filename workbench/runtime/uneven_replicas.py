"""Replicas that exchange values but need different programs, as on an uneven last batch.

XLA's collectives need one program for all. So each replica runs its own, and the collectives go through the host.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import TOKEN
from workbench.ir import Builder, Module, Op, Value
from workbench.ops.interfaces import HostTransfer
from workbench.passes.legalization.state_threading import thread_state
from workbench.passes.legalization.workbench_legalize_host_transfers import (
    FRONTEND_ATTRIBUTES,
    NUMBER,
    TransferLowering,
    new_token,
)
from workbench.runtime.divergence import COLLECTIVES
from workbench.runtime.replicas import Combine, Replicas, whole_groups
from workbench.runtime.scheduling import Scheduler


def collectives_by_key(module: Module) -> dict[str, Op]:
    """Return the collectives of `module`, by the keys of the transfers that `collectives_to_transfers` makes."""
    return {f"workbench collective {number}": op for number, op in enumerate(module.walk(*COLLECTIVES))}


def collectives_to_transfers(module: Module, platform: str) -> None:
    """Replace each collective by a transfer that sends its operands to the host and receives its results."""
    numbers = {op[FRONTEND_ATTRIBUTES][NUMBER] for op in module.walk() if _is_lowered_transfer(op)}
    lowering = TransferLowering(module, platform, first_number=len(numbers))
    for key, op in collectives_by_key(module).items():
        op.replace_with(Builder.before(op).op("tf._XlaHostComputeMlir", op.operands, op.result_types, {"key": key}))

    def lower(op: Op, token: Value) -> Value:
        if op.has(HostTransfer):
            return lowering.lower(op, token)
        # The program's own transfers join the new chain, because a replica can wait for only one reply at a time.
        op.operands = [token if operand.type is TOKEN else operand for operand in op.operands]
        return next(result for result in op.results if result.type is TOKEN)

    thread_state(module, TOKEN, lambda op: op.has(HostTransfer) or _is_lowered_transfer(op), lower, new_token)


def _is_lowered_transfer(op: Op) -> bool:
    return NUMBER in op.get(FRONTEND_ATTRIBUTES, {})


class UnevenReplicas(Replicas):
    """Their programs share no ops, so the n-th collective of each replica meets the n-th of every other."""

    def __init__(self, count: int, execute_op: Op) -> None:
        super().__init__(count)
        self._execute_op = execute_op

    async def rendezvous(self, scheduler: Scheduler, op: Op, replica: int, share: Any, combine: Combine) -> Any:
        to_everyone = partial(whole_groups, [range(self.count)], lambda everyone: [everyone] * self.count)
        arrivals = await super().rendezvous(scheduler, self._execute_op, replica, (op, share), to_everyone)
        if len(shapes := dict.fromkeys(np.shape(own[0]) for _, own in arrivals)) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise op.error(f"needs one shape in all replicas, but gets {listed}; give all replicas the same sizes")
        # While a stage is checked, one replica may be at a tf op and another at the StableHLO that it becomes.
        shares = [own if other.name == op.name else [own[0], *share[1:]] for other, own in arrivals]
        return combine(dict(enumerate(shares)))[replica]
