"""The precision of matrix products and convolutions on a device: the highest that anything asks for.

A module asks with `MATMUL_PRECISION`, an op with its own `precision_config`, and the caller with
`jax.default_matmul_precision`. That last one reaches every program as it is loaded, whatever stage it came from.
"""

from workbench.dialects.stablehlo import case_of, enum
from workbench.ir import Module, Op
from workbench.ops.lazy_jax import jax
from workbench.protos import TPUCompileMetadataProto

MATMUL_PRECISION = "workbench.matmul_precision"
"""A module attribute, which is one of `LEVELS`."""
LEVELS = DEFAULT, HIGH, HIGHEST = "default", "high", "highest"
PRODUCTS = ("stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution")

# JAX also takes the names of algorithms. Each stands for the lowest level that is as accurate.
_JAX_LEVELS = {
    **dict.fromkeys(("high", "tensorfloat32", "bfloat16_3x", "BF16_BF16_F32_X3", "TF32_TF32_F32"), HIGH),
    **dict.fromkeys(("F16_F16_F16", "F16_F16_F32"), HIGH),
    **dict.fromkeys(("highest", "float32", "F32_F32_F32", "F64_F64_F64"), HIGHEST),
    **dict.fromkeys(("BF16_BF16_F32_X6", "BF16_BF16_F32_X9", "TF32_TF32_F32_X3"), HIGHEST),
}


def callers_precision() -> str:
    """Return the level that `jax.default_matmul_precision` asks for. It belongs in the key of whatever is compiled."""
    return _JAX_LEVELS.get(jax.config.jax_default_matmul_precision, DEFAULT)


def metadata_precision(metadata: TPUCompileMetadataProto) -> str:
    """Return the level that `matrix_unit_operand_precision` asks for."""
    options = metadata.compile_options
    levels = {options.FLOAT32: HIGHEST, options.TENSOR_FLOAT32: HIGH}
    return levels.get(options.matrix_unit_operand_precision, DEFAULT)


def request_precision(module: Module, level: str) -> None:
    """Record in `module` that it needs at least `level`."""
    if (raised := _highest(module, module.get(MATMUL_PRECISION, DEFAULT), level)) != DEFAULT:
        module[MATMUL_PRECISION] = raised


def apply_precision(module: Module) -> None:
    """Raise each StableHLO product to the level that is asked for."""
    for op, levels in precision_changes(module):
        op["precision_config"] = [enum("precision", level.upper()) for level in levels]


def precision_changes(module: Module) -> list[tuple[Op, list[str]]]:
    """Return the products that are below the level that is asked for, each with the levels for its two operands.

    One that names an algorithm keeps it.
    """
    products = [op for op in module.walk(*PRODUCTS) if "algorithm" not in op]
    wanted = _highest(module, module.get(MATMUL_PRECISION, DEFAULT), callers_precision()) if products else DEFAULT
    changes = []
    for op in products if wanted != DEFAULT else ():
        own = [str(case_of(item) or item).lower() for item in op.get("precision_config", ())] or [DEFAULT] * 2
        if (levels := [_highest(op, level, wanted) for level in own]) != own:
            changes.append((op, levels))
    return changes


def _highest(op: Op, *levels: str) -> str:
    if unknown := [level for level in levels if level not in LEVELS]:
        raise op.error(f"asks for the precision {unknown[0]!r}, which is none of {', '.join(LEVELS)}")
    return max(levels, key=LEVELS.index)
