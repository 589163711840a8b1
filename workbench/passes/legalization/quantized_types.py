"""XLA has no quantized types: a device holds the integers that store them."""

from workbench.ir import Dense, Function, TensorType, element_type
from workbench.ir.types import is_quantized


def store_quantized_as_integers(function: Function) -> None:
    for op in (function, *function.walk()):
        arguments = [argument for block in op.blocks for argument in block.arguments]
        for value in (*op.results, *arguments):
            if is_quantized(type_ := value.type) and type_.dtype is not None:
                value.type = TensorType(type_.shape, element_type(type_.dtype), getattr(type_, "encoding", ""))
                if isinstance(constant := op.get("value"), Dense):
                    op["value"] = Dense(constant.array, value.type)
    function.update_signature()
