"""Running one op at a time in TensorFlow's eager runtime."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from workbench.importers.host_kernels.library import Library
from workbench.importers.host_kernels.nodes import node_of, type_number
from workbench.importers.host_kernels.references import ReferenceUpdate
from workbench.importers.host_kernels.resources import without_node
from workbench.importers.host_kernels.values import Tensors, may_change_tables
from workbench.importers.tensorflow_package import (
    eager_mode,
    execute_op,
    has_cpu_kernel,
    import_tensorflow,
    op_definition,
)
from workbench.ir import Op, UnsupportedError, node_name, reachable_functions, to_bytes
from workbench.ir.provenance import UntrustedError
from workbench.ops.evaluate import errors_at
from workbench.ops.interfaces import CallsPython, TakesReference
from workbench.runtime.trust import Guard


class _Call(NamedTuple):
    name: str
    attributes: dict[str, Any]
    operand_types: list[int]
    changes_tables: bool
    update: ReferenceUpdate | None


class Kernels:
    """TensorFlow's kernels for the ops of the program that `guard` watches."""

    def __init__(self, guard: Guard) -> None:
        self._tf, self._guard = import_tensorflow("running an op in TensorFlow's kernel"), guard
        self._library = Library(self._tf, guard.module)
        self._calls: dict[Op, _Call] = {}
        self._namespace = secrets.token_hex(8)

    def has_kernel(self, op: Op) -> bool:
        """Return whether TensorFlow can run `op` by itself. One that waits for other devices would wait forever."""
        definition = op_definition(op.name.removeprefix("tf."))
        if definition is None or not has_cpu_kernel(definition.name):
            return False
        names = {part.name for part in (*definition.attr, *definition.input_arg)}
        return names.isdisjoint(("group_size", "group_key", "send_device")) and "Communicator" not in definition.name

    def start(self, cleanup: ExitStack) -> Callable[[Op, Sequence[Any]], list[Any]]:
        cleanup.enter_context(eager_mode())
        return partial(self._run, Tensors(self._tf, cleanup))

    def _run(self, tensors: Tensors, op: Op, operands: Sequence[Any]) -> list[Any]:
        tf, call = self._tf, self._calls.get(op) or self._calls.setdefault(op, self._prepare(op))
        with errors_at(op, operands), tf.device("/CPU:0"):
            try:
                if call.update:
                    return call.update.run(tensors, operands, call.operand_types)
                if call.changes_tables:
                    tensors.save_tables(operands)
                inputs = list(map(tensors.tensor, operands, call.operand_types))
                tensors.send_variables()
                results = execute_op(call.name, inputs, call.attributes, len(op.results))
                tensors.receive()
            except tf.errors.OpError as error:
                raise ValueError(f"{without_node(error.message)} (in TensorFlow's kernel)") from error
            return list(map(tensors.value, results))

    def _prepare(self, op: Op) -> _Call:
        for holder in (op, *reachable_functions([op])):
            for reached in (holder, *holder.walk()):
                self._vet(reached)
        definition, attributes, _ = node_of(op, self._library.name_of)
        if any(declared.name == "shared_name" for declared in definition.attr):
            name = attributes.get("shared_name")
            # TensorFlow keeps one resource of each name for the process, and one kernel for ops that look alike.
            if not (name and self._guard.provenance.origins):
                own = name or to_bytes(f"{node_name(op.location)}_{op.id}")
                attributes["shared_name"] = own + to_bytes(f"_{self._namespace}")
        types = [type_number(op, type_) for type_ in op.operand_types]
        update = ReferenceUpdate(self._tf, definition, attributes) if op.has(TakesReference) else None
        return _Call(definition.name, attributes, types, may_change_tables(op), update)

    def _vet(self, op: Op) -> None:
        if objection := self._guard.objection(op, None):
            raise UntrustedError(f"'{op.name}' op {objection}", op.location, op.id)
        if op.has(CallsPython) and not self._guard.provenance.origins:
            problem = "calls a Python function of the process that built the program; load it from its `tf.function`"
            raise op.error(problem, UnsupportedError)
