"""What keeps an op of a cluster off the device."""

from workbench.analysis import device_support
from workbench.dialects.tf import HandleType, is_string, without_ref
from workbench.ir import Function, Op, Type, referenced_functions
from workbench.ops.control_flow import Caller


def _tf(names: str) -> frozenset[str]:
    return frozenset(f"tf.{name}" for name in names.split())


_TOLERATED = _tf("""
    NoOp Print InfeedDequeue InfeedDequeueTuple OutfeedEnqueue OutfeedEnqueueTuple
    BroadcastArgs BroadcastGradientArgs ConcatOffset Empty ListDiff Range Rank
    XlaSetBound XlaSetDynamicDimensionSize SymbolicGradient RecvTPUEmbeddingActivations SendTPUEmbeddingGradients
    StackV2 StackCloseV2 StackPopV2 StackPushV2
    TensorArrayV3 TensorArrayCloseV3 TensorArrayConcatV3 TensorArrayGatherV3 TensorArrayGradV3 TensorArrayReadV3
    TensorArrayScatterV3 TensorArraySizeV3 TensorArraySplitV3 TensorArrayWriteV3
""")
"""Ops that TensorFlow leaves in a cluster: they fold, a later pass removes them, or they mean nothing on the host."""

PADDED = _tf("DynamicPartition NonMaxSuppressionV3 Unique UniqueV2 Where")
"""Ops with data-dependent shapes that TensorFlow compiles by padding. Here they run on the host."""


class Obstacles:
    def __init__(self) -> None:
        self.by_function: dict[Function, str | None] = {}

    def of(self, op: Op) -> str | None:
        """Why `op` itself cannot be in a device program, as words that follow its name; None if it can."""
        # An assertion is dropped when it is compiled, which is cheaper than asking the host.
        if op.dialect not in ("tf", "workbench", "func") or op.name == "tf.Assert":
            return None
        if any(map(_holds_strings, (*op.operand_types, *op.result_types))):
            return "works on strings, which XLA does not have"
        if op.has(Caller):
            return next(filter(None, map(self.of_function, referenced_functions(op))), None)
        if op.dialect == "func" or op.name in _TOLERATED:
            return None
        return device_support.why_unsupported(op)

    def of_function(self, function: Function) -> str | None:
        if function not in self.by_function:
            self.by_function[function] = None
            for op in function.walk():
                if obstacle := self.of(op):
                    self.by_function[function] = f"calls @{function.symbol}, in which {op.name} {obstacle}"
                    break
        return self.by_function[function]


def _holds_strings(type_: Type) -> bool:
    element = without_ref(type_).element
    return any(map(_holds_strings, element.subtypes)) if isinstance(element, HandleType) else is_string(element)
