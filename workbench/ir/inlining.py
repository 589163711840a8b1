"""The one inliner: putting the ops of a block in the place of the op that runs it."""

from collections.abc import Callable

from workbench.ir.blocks import Block
from workbench.ir.builder import Builder
from workbench.ir.core import Op, erase_all
from workbench.ir.locations import UNKNOWN, CallSiteLocation
from workbench.ir.module import Function, Module
from workbench.ir.symbols import reachable_functions
from workbench.ir.values import Value

Convert = Callable[[Builder, Value, Value], Value]
"""Fits a value to the type of the argument or result that it replaces, which comes last."""


def splice(op: Op, block: Block, reason: str | None = None, convert: Convert | None = None) -> None:
    """Replace `op` by the ops of `block`, which is left empty.

    The block's arguments become the operands of `op`, and what it yields the results. Without `convert`, those values
    keep their own types.
    """
    builder, terminator = Builder.before(op), block.terminator
    if len(block.arguments) > len(op.operands) or len(terminator.operands) != len(op.results):
        raise op.error("does not have the operands and results of what it runs")

    def fitted(value: Value, replaced: Value) -> Value:
        return convert(builder, value, replaced) if convert else value

    for operand, argument in zip(op.operands, block.arguments, strict=False):
        argument.replace_uses(fitted(operand, argument))
    op.block.extend(block.ops_without_terminator, before=op)
    outputs = list(map(fitted, terminator.operands, op.results))
    terminator.erase()
    op.replace_with(outputs, reason)


def body_for(call: Op, function: Function, *, copy: bool = True) -> Block:
    """The body of `function`, or a copy, for splicing in at `call`: its ops are located as called from there."""
    body = function.regions[0].clone().block if copy else function.body
    for op in body.walk() if call.location is not UNKNOWN else ():
        op.location = CallSiteLocation(op.location, call.location)
    return body


def inline_all(function: Function, callee_of: Callable[[Op], Function | None], convert: Convert | None = None) -> None:
    """Inline each op of `function` for which `callee_of` gives a function, and so on in what that brings in."""
    pending: list[tuple[Op, tuple[Function, ...]]] = [(op, (function,)) for op in function.walk()]
    while pending:
        call, callers = pending.pop()
        if (called := callee_of(call)) is None:
            continue
        if called.is_declaration:
            raise call.error("calls a function that has no body")
        if called in callers:
            raise call.error("is recursive, which a device program cannot be")
        body, chain = body_for(call, called), (*callers, called)
        pending += [(op, chain) for op in body.walk() if op.attributes.symbols]
        splice(call, body, "its body takes its place", convert)


def erase_unused_functions(main: Function) -> None:
    """Erase the functions of the module that `main` does not reach."""
    kept = {main, *reachable_functions([main])}
    functions = [op for op in Module.around(main).body.ops if isinstance(op, Function)]
    erase_all([function for function in functions if function not in kept], "the program no longer refers to it")
