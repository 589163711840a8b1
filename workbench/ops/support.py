"""Questions about where, and whether, ops can run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping

from workbench.dialects.tf import HandleType, is_string, without_ref
from workbench.ir import Op, UnsupportedError, reachable_functions
from workbench.ops.binding import bind, computing_definition
from workbench.ops.definition import DATA_DEPENDENT, ON_STRINGS, Constraint, definition
from workbench.ops.interfaces import NeedsEmbeddingCores, PaddedByTensorFlow


def needs(op: Op) -> Mapping[int, Constraint]:
    """What must be known at compile time of the operands of `op`, by index."""
    return bind(op).needs_of(op) if computing_definition(op).needs else {}


def why_not_compilable(op: Op) -> str | None:
    """Why XLA cannot compile `op`, as words that follow its name; None if it can.

    Handles do not count: passes turn the variable and tensor list ops that have a device form into plain tensors.
    """
    found = computing_definition(op)
    if found.compute is None and found.lower is None:
        return NeedsEmbeddingCores.REASON if op.has(NeedsEmbeddingCores) else "has no kernel"
    for type_ in (*op.operand_types, *op.result_types):
        if is_string(without_ref(type_)):
            return ON_STRINGS
        if type_.dtype is None and not isinstance(type_.element, HandleType):
            return f"works on {type_.element}, which XLA does not have"
    return why_host_only(op)


def why_host_only(op: Op) -> str | None:
    """Why the kernel of `op` cannot be compiled as it stands, whatever its types; None if it can."""
    return computing_definition(op).host_only or (DATA_DEPENDENT if op.has(PaddedByTensorFlow) else None)


def unsupported_ops(scope: Op, handled: Collection[str] | Callable[[Op], bool] = ()) -> dict[str, list[Op]]:
    """The tf ops that have no kernel, by name, in `scope` and the functions that it reaches.

    `handled` names or recognizes the ops that the caller runs by itself, such as control flow.
    """
    is_handled = handled if callable(handled) else lambda op: op.name in handled
    holders = [scope, *[function for function in reachable_functions([scope]) if not scope.contains(function)]]
    found: dict[str, list[Op]] = {}
    for op in dict.fromkeys(op for holder in holders for op in holder.walk()):
        if op.dialect == "tf" and definition(op.name).compute is None and not is_handled(op):
            found.setdefault(op.name, []).append(op)
    return found


def refuse_embeddings(ops: Iterable[Op]) -> None:
    """Raise at the first TPU embedding op among `ops`, which have no kernels."""
    for op in ops:
        if op.has(NeedsEmbeddingCores):
            raise op.error(NeedsEmbeddingCores.REASON, UnsupportedError)


def require_kernels(scope: Op, handled: Collection[str] | Callable[[Op], bool] = ()) -> None:
    """Raise one error that lists all of `unsupported_ops`, each with its count and its first place."""
    if missing := unsupported_ops(scope, handled):
        refuse_embeddings(ops[0] for ops in missing.values())
        first = next(iter(missing.values()))[0]
        problem = f"no kernel for {', '.join(missing)}; add one with @workbench.kernels.kernel(name)"
        error = UnsupportedError(problem, first.location, first.id)
        for name, ops in missing.items():
            error.note(f"'{name}' is used {'once,' if len(ops) == 1 else f'{len(ops)} times, first'} here", ops[0])
        raise error
