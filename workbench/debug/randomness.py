"""Which results depend on random ops, and so have no one right value."""

from collections.abc import Iterator

from workbench.dialects import tf
from workbench.ir import Function, Module, Op, Value, referenced_functions, symbol_users
from workbench.ops.definition import Random

_FORWARDING = ("tf_executor.fetch", "tf_executor.yield")


def random_results(module: Module, entry: Function) -> set[str]:
    """Names such as `output 0` and `variable 2`. It errs toward too many."""
    pending = [value for op in module.walk() if op.has(Random) for value in _affected_by(op)]
    callers = symbol_users(module) if pending else {}
    tainted = set(pending)
    while pending:
        value = pending.pop()
        reached = [other for user, index in value.uses for other in _reached(user, index, callers)]
        if tf.is_resource(value.type):
            reached += _handles_behind(value, callers)
        new = set(reached) - tainted
        tainted |= new
        pending += new
    outputs = {f"output {index}" for index, value in enumerate(entry.returned) if value in tainted}
    return outputs | {f"variable {value.index}" for value in entry.arguments if value in tainted}


def _affected_by(op: Op) -> list[Value]:
    """What `op` gives, and the variables that it may write."""
    inner = [
        block for holder in (op, *referenced_functions(op)) for region in holder.regions for block in region.blocks
    ]
    arguments = [argument for block in inner for argument in block.arguments]
    return [*op.results, *arguments, *(value for value in op.operands if tf.is_resource(value.type))]


def _reached(user: Op, index: int, callers: dict[str, list[Op]]) -> Iterator[Value]:
    parent = user.parent
    if user.next is not None or user.results or parent is None:
        yield from _affected_by(user)
    elif user.name in _FORWARDING:
        yield from parent.results[index : index + 1]
    else:
        for op in callers.get(parent.symbol, ()) if isinstance(parent, Function) else [parent]:
            yield from _affected_by(op)


def _handles_behind(handle: Value, callers: dict[str, list[Op]]) -> list[Value]:
    """The handles that `handle` may be another name for."""
    holder = handle.op or handle.block.parent
    if holder is None:
        return []
    sources = callers.get(holder.symbol, []) if isinstance(holder, Function) else [holder]
    return [value for op in sources for value in (*op.operands, *op.captured_values()) if tf.is_resource(value.type)]
