"""Calls, branches and loops, in functional and in region form."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.ir import Op, callee
from workbench.ops.control_flow import Branch, Call, Caller, Loop, is_true
from workbench.runtime.blocks import call, evaluate_block
from workbench.runtime.rules import Values, rule
from workbench.runtime.scopes import Scope

Body = Callable[[Values], Awaitable[Values]]


@rule(Call, "tf.TPUPartitionedCall")
async def call_function(op: Op, operands: Values, scope: Scope) -> Values:
    (body,) = _bodies(op, scope)
    return await body(operands[Caller.cast(op).passed])


@rule("tf.XlaLaunch", "tf.XlaLaunchV2")
async def launch_function(op: Op, operands: Values, scope: Scope) -> Values:
    return await call(callee(op, "function"), operands, _inside(op, scope))


@rule(Branch)
async def branch(op: Op, operands: Values, scope: Scope, kind: Branch | None = None) -> Values:
    """`kind` is for StableHLO's branches. They declare no trait, since passes would then rewrite them as tf ops."""
    flow = kind.bound_to(op) if kind else Branch.cast(op)
    return await _bodies(op, scope)[flow.taken(_choice(op, operands[0]))](operands[1:])


@rule(Loop)
async def loop(op: Op, operands: Values, scope: Scope) -> Values:
    condition, body = _bodies(op, scope)
    while True:
        goes_on, *forwarded = await condition(operands)
        operands = forwarded or operands
        if not is_true(_choice(op, goes_on)):
            return operands
        operands = await body(operands)


def _choice(op: Op, value: Any) -> NDArray[Any]:
    if not hasattr(value, "shape"):
        raise op.error("decides by a value that is not one tensor, which runs only once compiled")
    return np.asarray(value)


def _bodies(op: Op, scope: Scope) -> list[Body]:
    scope = _inside(op, scope)
    if caller := Caller.of(op):
        return [partial(call, function, scope=scope) for function in caller.callees]
    return [partial(_evaluate_region, op, index, scope) for index in range(len(op.regions))]


async def _evaluate_region(op: Op, index: int, scope: Scope, arguments: Values) -> Values:
    return await evaluate_block(op.regions[index].block, arguments, replace(scope, clusters={}))


def _inside(op: Op, scope: Scope) -> Scope:
    scope = scope.called_by(op)
    return replace(scope, is_on_host=True) if OUTSIDE_COMPILATION in op else scope
