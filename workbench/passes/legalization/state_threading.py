"""Passing one value from op to op in program order, through StableHLO's loops and branches and through calls."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.ir import Block, Function, Module, Op, Type, Value, erase_all, symbol_users


def thread_state(
    module: Module,
    type_: Type,
    uses_state: Callable[[Op], bool],
    lower: Callable[[Op, Value], Value],
    start: Callable[[Function], Value] | None = None,
) -> None:
    """Call `lower` on each op that `uses_state`, with the state before it. It returns the state after it.

    A function takes the state as a new last argument, and returns it as a new last result. But if `start` is given,
    a function that nothing calls gets its state from that, and keeps its signature.
    """
    if not (carriers := holders_of([op for op in module.walk() if uses_state(op)], module)):
        return
    for loop in module.walk("stablehlo.while", post_order=True):
        if not carriers.isdisjoint(loop.body.ops):
            _move_condition_out(loop)
    callers = symbol_users(module)
    threader = _Threader(type_, holders_of([op for op in module.walk() if uses_state(op)], module), uses_state, lower)
    for function in module.functions:
        if function in threader.carriers and start and function.symbol not in callers:
            threader.thread(function.body, start(function))
        elif function in threader.carriers:
            threader.thread_and_return(function.body, function.add_argument(type_))
            function.update_signature()


def holders_of(ops: list[Op], module: Module) -> set[Op]:
    """Return `ops`, and the ops that hold or call one of them."""
    pending, holders = list(ops), set()
    callers = symbol_users(module) if pending else {}
    while pending:
        if (op := pending.pop()) not in holders:
            holders.add(op)
            pending += callers.get(op.symbol, ()) if isinstance(op, Function) else [op.parent or op]
    return holders


def _move_condition_out(loop: Op) -> None:
    """Compute the condition before the loop and at the end of its body: XLA skips one whose outcome it foresees."""
    condition, body = loop.blocks
    ops, (predicate,) = condition.ops_without_terminator, condition.terminator.operands
    for user in (loop, body.terminator):
        values = dict(zip(condition.arguments, user.operands, strict=True))
        user.block.extend([op.clone(values) for op in ops], before=user)
        user.operands = [*user.operands, values.get(predicate, predicate)]
    body.add_argument(predicate.type, loop.location)
    loop.add_result(predicate.type)
    condition.terminator.operands = [condition.add_argument(predicate.type, loop.location)]
    erase_all(ops)


@dataclass
class _Threader:
    type: Type
    carriers: set[Op]
    uses_state: Callable[[Op], bool]
    lower: Callable[[Op, Value], Value]

    def thread(self, block: Block, state: Value) -> Value:
        for op in block.ops:
            if op in self.carriers:
                state = self.lower(op, state) if self.uses_state(op) else self._pass_through(op, state)
        return state

    def thread_and_return(self, block: Block, state: Value) -> None:
        state = self.thread(block, state)
        block.terminator.operands = [*block.terminator.operands, state]

    def _pass_through(self, op: Op, state: Value) -> Value:
        if op.name == "stablehlo.while":
            condition, body = op.blocks
            condition.add_argument(self.type, op.location)
            self.thread_and_return(body, body.add_argument(self.type, op.location))
        elif op.name in ("stablehlo.if", "stablehlo.case"):
            for region in op.regions:
                self.thread_and_return(region.block, state)
        elif op.name != "func.call":
            raise op.error(
                "cannot hold a host transfer or another op with state; only StableHLO's loops and branches, and calls, can"
            )
        if op.name in ("stablehlo.while", "func.call"):
            op.operands = [*op.operands, state]
        return op.add_result(self.type)
