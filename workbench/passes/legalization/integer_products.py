"""Products of narrow integers on a GPU, where XLA has doubled the results of an int8 dot."""

from workbench.dialects.stablehlo import converted
from workbench.ir import I32, Builder, Function, TensorType, Type
from workbench.passes.legalization.precision import PRODUCTS


def widen_integer_products(main: Function) -> None:
    """Give each dot and convolution of 8-bit or 16-bit integers 32-bit operands. Results keep their types and values."""
    for op in list(main.walk(*PRODUCTS)):
        result = op.result.type
        if any(map(_is_narrow, op.operand_types)) and result.dtype is not None and result.dtype.kind in "iu":
            builder, wide = Builder.before(op), I32 if _is_narrow(result) else result.element
            operands = [converted(builder, operand, wide) for operand in op.operands]
            product = builder.value(op.name, operands, TensorType(result.shape, wide), op.attributes)
            op.replace_with([converted(builder, product, result.element)])


def _is_narrow(type_: Type) -> bool:
    return type_.dtype is not None and type_.dtype.kind in "iu" and type_.dtype.itemsize < 4
