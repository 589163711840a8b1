"""Which ops of a cluster have to run on the host, and why."""

from workbench.analysis.device_support import why_unsupported
from workbench.dialects.tf import HandleType, is_string, without_ref
from workbench.ir import Function, Op, Type, referenced_functions
from workbench.ops.control_flow import Caller
from workbench.ops.definition import ON_STRINGS
from workbench.ops.interfaces import StaysOnDevice
from workbench.ops.padded.rules import is_padded_selection


class HostOps:
    def __init__(self) -> None:
        self._by_function: dict[Function, str | None] = {}

    def reason(self, op: Op) -> str | None:
        """Why `op` itself cannot be in a device program, as words that follow its name; None if it can."""
        # An assertion is dropped when it is compiled, which is cheaper than asking the host.
        if op.dialect not in ("tf", "workbench", "func") or op.name == "tf.Assert":
            return None
        if any(map(_holds_strings, (*op.operand_types, *op.result_types))):
            return ON_STRINGS
        if op.has(Caller):
            return next(filter(None, map(self._reason_in, referenced_functions(op))), None)
        stays = op.dialect == "func" or op.has(StaysOnDevice) or is_padded_selection(op)
        return None if stays else why_unsupported(op)

    def _reason_in(self, function: Function) -> str | None:
        if function not in self._by_function:
            self._by_function[function] = None
            for op in function.walk():
                if reason := self.reason(op):
                    self._by_function[function] = f"calls @{function.symbol}, in which {op.name} {reason}"
                    break
        return self._by_function[function]


def _holds_strings(type_: Type) -> bool:
    element = without_ref(type_).element
    return any(map(_holds_strings, element.subtypes)) if isinstance(element, HandleType) else is_string(element)
