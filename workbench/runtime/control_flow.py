"""Calls, branches and loops, in functional and in region form."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.calls import PLAIN_CALLS
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.ir import Op, callee, resolve
from workbench.runtime.blocks import call, evaluate_block
from workbench.runtime.rules import Values, rule
from workbench.runtime.scopes import Scope

Body = Callable[[Values], Awaitable[Values]]

_CALLEES = {**PLAIN_CALLS, "tf.XlaLaunch": "function", "tf.XlaLaunchV2": "function"}


@rule(*_CALLEES)
async def call_function(op: Op, operands: Values, scope: Scope) -> Values:
    return await call(callee(op, _CALLEES[op.name]), operands, _inside(op, scope))


@rule("tf.TPUPartitionedCall")
async def call_on_core(op: Op, operands: Values, scope: Scope) -> Values:
    return await call(callee(op, "f"), operands[:-1], scope)


@rule("tf.If", "tf.IfRegion")
async def branch(op: Op, operands: Values, scope: Scope) -> Values:
    if_true, if_false = _bodies(op, scope, "then_branch", "else_branch")
    return await (if_true if _is_true(op, operands[0]) else if_false)(operands[1:])


@rule("tf.Case", "tf.CaseRegion")
async def switch(op: Op, operands: Values, scope: Scope) -> Values:
    branches, index = _bodies(op, scope), _choice(op, operands[0])
    if index.size != 1:
        raise op.error(f"needs one branch index, but gets {index.size}")
    return await branches[index.item() if 0 <= index.item() < len(branches) else -1](operands[1:])


@rule("tf.While", "tf.WhileRegion")
async def loop(op: Op, operands: Values, scope: Scope) -> Values:
    condition, body = _bodies(op, scope, "cond", "body")
    while True:
        goes_on, *forwarded = await condition(operands)
        operands = forwarded or operands
        if not _is_true(op, goes_on):
            return operands
        operands = await body(operands)


def _is_true(op: Op, predicate: Any) -> bool:
    """TensorFlow's rule: a scalar unless it is zero or an empty string, any other tensor unless it is empty."""
    array = _choice(op, predicate)
    return bool(array.item() if array.ndim == 0 else array.size)


def _choice(op: Op, value: Any) -> NDArray[Any]:
    if not hasattr(value, "shape"):
        raise op.error("decides by a value that is not one tensor, which runs only once compiled")
    return np.asarray(value)


def _bodies(op: Op, scope: Scope, *attributes: str) -> list[Body]:
    scope = _inside(op, scope)
    if op.regions:
        return [partial(_evaluate_region, op, index, scope) for index in range(len(op.regions))]
    functions = [callee(op, name) for name in attributes] or [resolve(op, name) for name in op.require("branches")]
    return [partial(call, function, scope=scope) for function in functions]


async def _evaluate_region(op: Op, index: int, scope: Scope, arguments: Values) -> Values:
    return await evaluate_block(op.regions[index].block, arguments, replace(scope, clusters={}))


def _inside(op: Op, scope: Scope) -> Scope:
    scope = scope.called_by(op)
    return replace(scope, is_on_host=True) if OUTSIDE_COMPILATION in op else scope
