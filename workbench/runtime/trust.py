"""Applying the list of harmless ops to a module, before any of it runs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.dialects.tf import constant_value, facts
from workbench.dialects.tf.execution import COMPILE
from workbench.dialects.tf.harmless_ops import (
    FILE_READERS,
    Strings,
    attribute_strings,
    objection_to_custom_call,
    objection_to_op,
)
from workbench.dialects.tf_executor import Island
from workbench.ir import Function, Module, Op, Value, WorkbenchError, reachable_functions, symbol_users, to_bytes
from workbench.ir.provenance import UntrustedError
from workbench.ops.control_flow import Call
from workbench.passes.legalization.workbench_legalize_host_transfers import FRONTEND_ATTRIBUTES, NUMBER
from workbench.runtime.programs import DeviceProgram

_LONGEST_CHAIN = 50


class Guard:
    """Refuses an untrusted module that could do harm. For a trusted one it does nothing.

    Making one raises `UntrustedError` for any op that `entry` can reach, whether or not a run would get there. Only
    a file name that comes from an input is left open, for `require_harmless_on`.
    """

    def __init__(self, entry: Function) -> None:
        self.entry, self.module = entry, Module.around(entry)
        self.provenance = self.module.provenance
        self._readers: list[Op] = []
        if self.provenance.trusted:
            return
        if self.provenance.refusal:
            raise UntrustedError(self.provenance.refusal)
        for op in _with_embedded_ops([entry, *reachable_functions([entry])]):
            # An op that TensorFlow does not declare runs only in a kernel of the user's own, which is trusted.
            if op.dialect != "tf" or facts(op.name):
                self._require_harmless(op, None)
            if op.name.removeprefix("tf.") in FILE_READERS:
                self._readers.append(op)

    def require_harmless_on(self, inputs: Sequence[Any]) -> None:
        """Raise if these inputs of the entry would make the program read a file that is not its own."""
        for op in self._readers:
            self._require_harmless(op, inputs)

    def objection(self, op: Op, inputs: Sequence[Any] | None) -> str | None:
        """Return why `op` must not run, as words that follow its name, or None if it may.

        An op that TensorFlow does not declare is refused here, so ask this before handing an op to TensorFlow.
        """
        if self.provenance.trusted:
            return None
        if op.name.endswith("hlo.custom_call"):
            target = str(op.get("call_target_name") or op.get("custom_call_target", ""))
            is_our_transfer = target.startswith("xla_ffi_python_") and NUMBER in op.get(FRONTEND_ATTRIBUTES, {})
            return None if is_our_transfer else objection_to_custom_call(target)
        if op.dialect != "tf":
            return None

        def operand(index: int) -> Strings:
            return self._strings(op.operands[index], inputs, {}) if index < len(op.operands) else None

        return objection_to_op(
            op.name.removeprefix("tf."), partial(attribute_strings, op), operand, self.provenance.directory
        )

    def _require_harmless(self, op: Op, inputs: Sequence[Any] | None) -> None:
        if objection := self.objection(op, inputs):
            raise UntrustedError(f"'{op.name}' op {objection}", op.location, op.id)

    def _strings(
        self, value: Value, inputs: Sequence[Any] | None, seen: dict[Value, Strings], depth: int = 0
    ) -> Strings:
        """Return every string that `value` may hold, following identities and calls back to constants and inputs."""
        if value in seen or depth > _LONGEST_CHAIN:
            return seen.get(value)
        seen[value] = None  # A value that depends on itself is not known.
        if (constant := constant_value(value)) is not None:
            seen[value] = _elements(constant)
        elif (sources := self._sources(value)) is not None:
            parts = [self._strings(source, inputs, seen, depth + 1) for source in sources]
            if value in self.entry.arguments and inputs is not None:
                parts.append(_elements(inputs[value.index]) if value.index < len(inputs) else None)
            seen[value] = None if None in parts else list({item for part in parts for item in part or ()})
        return seen[value]

    def _sources(self, value: Value) -> Sequence[Value] | None:
        """Return all the values that `value` may be a copy of; None if it is computed."""
        if island := value.producer(Island.NAME):
            return island.body.terminator.operands[value.index : value.index + 1] or None
        if identity := value.producer("tf.Identity"):
            return identity.operands[:1] or None
        function = value.block.parent
        if not (isinstance(function, Function) and value in function.arguments and function.parent is self.module):
            return None
        calls = symbol_users(self.module).get(function.symbol, [])
        if all(call.has(Call) and len(call.operands) == len(function.arguments) for call in calls):
            return [call.operands[value.index] for call in calls]
        return None


def _with_embedded_ops(holders: Sequence[Op]) -> Iterator[Op]:
    for op in (op for holder in holders for op in holder.walk()):
        yield op
        if op.name in (COMPILE, "tf.XlaCallModule") and (module := _embedded_module(op)):
            yield from _with_embedded_ops([module])


def _embedded_module(op: Op) -> Module | None:
    """Return the module in `op`; None for a device program that cannot be read, which nothing can run."""
    from workbench.xla import jaxlib

    try:
        if op.name == COMPILE:
            return DeviceProgram(op).module
        return jaxlib.read_bytecode(to_bytes(op.require("module", str)), "its module")
    except WorkbenchError as error:
        if op.name == COMPILE:
            return None
        # TensorFlow may be able to read it, and would run it in a check or in a dataset.
        objection = f"holds a module that cannot be inspected ({error.message})"
        raise UntrustedError(f"'{op.name}' op {objection}", op.location, op.id) from None


def _elements(tensor: Any) -> Strings:
    items = [to_bytes(item) if isinstance(item, str) else item for item in np.asarray(tensor, object).flat]
    return items if all(isinstance(item, bytes) for item in items) else None
