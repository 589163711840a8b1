"""The values of a device program that do not depend on run-time data."""

from workbench.analysis.device_support import folding_inputs, operand_name
from workbench.dialects import tf
from workbench.ir import Function, Op, Value, WorkbenchError
from workbench.ops.arrays import Constant
from workbench.ops.control_flow import Branch, Loop
from workbench.ops.evaluate import evaluate
from workbench.ops.infer import fold

_LONGEST_CHAIN = 20


class CompileTimeValues:
    """Knows at once which values are known, and computes one only when asked."""

    def __init__(self) -> None:
        self._foldable: set[Op] = set()
        self._arrays: dict[Value, Constant] = {}

    def visit(self, op: Op) -> None:
        """Take note of `op`, whose operands have been visited and have static shapes."""
        if (inputs := folding_inputs(op)) is not None and all(map(self.is_known, inputs)):
            self._foldable.add(op)

    def is_known(self, value: Value) -> bool:
        return value.owner in self._foldable or tf.is_constant(value)

    def array(self, value: Value) -> Constant:
        """The elements of a value that is known."""
        pending = [value]
        while pending:
            current = pending[-1]
            op = current.op
            assert op is not None
            if current in self._arrays:
                pending.pop()
            elif (constant := tf.constant_value(current)) is not None:
                self._arrays[current] = constant
            elif missing := [item for item in folding_inputs(op) or () if item not in self._arrays]:
                pending += missing
            else:
                known = {index: self._arrays[item] for index, item in enumerate(op.operands) if item in self._arrays}
                # Where folding declines, running the op gives the reason.
                self._arrays.update(zip(op.results, fold(op, known) or evaluate(op, [*known.values()]), strict=True))
        return self._arrays[value]

    def run_time_error(self, op: Op, index: int, advice: str = "") -> WorkbenchError:
        """The error for an operand that is needed but not known, with the way back to its source."""
        need = f"needs the value of its {operand_name(op, index)} at compile time"
        error = op.error(f"{need}, but it is run-time data{advice}")
        value, chain = op.operands[index], []
        while value.op and (inputs := [item for item in folding_inputs(value.op) or () if not self.is_known(item)]):
            chain.append(value.op)
            value = inputs[0]
        for link in chain[:_LONGEST_CHAIN]:
            error.note(f"it is computed by '{link.name}'", link)
        if len(chain) > _LONGEST_CHAIN:
            error.note(f"and by {len(chain) - _LONGEST_CHAIN} more ops")
        source = value.op or value.block.parent
        assert source is not None
        return error.note(f"from {_describe(value, source)}", source)


def _describe(value: Value, source: Op) -> str:
    if isinstance(source, Function):
        return f"argument {value.index} of @{source.symbol}"
    if source.has(Loop):
        return f"value #{value.index} of '{source.name}', which changes from one iteration to the next"
    if source.has(Branch):
        return f"result #{value.index} of '{source.name}', whose branch is chosen at run time"
    return f"'{source.name}', which has a value only at run time"
