"""Products, convolutions, transforms, solvers and batch normalization."""

from collections.abc import Sequence

from workbench.dialects.stablehlo import case_of, convolution_dimensions, fields_of, integers
from workbench.ir import Op
from workbench.protos import PrecisionConfig
from workbench.xla.export.emitter import Fields, instruction


def window(op: Op, sizes: Sequence[int | None], base_dilations: str = "", window_dilations: str = "") -> Fields:
    """The window of a convolution or a pooling op, whose attributes for dilation have the given names."""
    rank, padding = len(sizes), integers(op, "padding", []) or [(0, 0)] * len(sizes)
    columns = {
        "size": sizes,
        "stride": integers(op, "window_strides", []) or [1] * rank,
        "padding_low": [low for low, _ in padding],
        "padding_high": [high for _, high in padding],
        "base_dilation": integers(op, base_dilations, []) or [1] * rank,
        "window_dilation": integers(op, window_dilations, []) or [1] * rank,
        "window_reversal": integers(op, "window_reversal", []) or [False] * rank,
    }
    return {"dimensions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}


def _precision(op: Op) -> Fields:
    precisions = [case_of(item) for item in op.get("precision_config", ())] or ["DEFAULT"] * 2
    return {"operand_precision": precisions, "algorithm": _algorithm(op) if "algorithm" in op else None}


def _algorithm(op: Op) -> str:
    given = fields_of(op["algorithm"])
    types = [given[f"{role}_type"].upper() for role in ("lhs_precision", "rhs_precision", "accumulation")]
    name = "_".join(["ALG_DOT", *("ANY_F8" if type_.startswith("F8") else type_ for type_ in types)])
    if given["num_primitive_operations"] > 1:
        name += f"_X{given['num_primitive_operations']}"
    if given["allow_imprecise_accumulation"] == "true":
        name += "_FAST_ACCUM"
    if name not in PrecisionConfig.Algorithm.DESCRIPTOR.values_by_name:
        raise op.error(f"asks for an algorithm that XLA does not have: {op['algorithm']}")
    return name


def _dot_dimensions(given: Fields) -> Fields:
    roles = {"batch": "batching", "contracting": "contracting"}
    return {
        f"{side}_{role}_dimensions": given.get(f"{side}_{spelled}_dimensions")
        for side in ("lhs", "rhs")
        for role, spelled in roles.items()
    }


@instruction("dot")
def _dot(op: Op) -> Fields:
    numbers = {"lhs_contracting_dimensions": [(op.operands[0].type.rank or 0) - 1], "rhs_contracting_dimensions": [0]}
    return {"dot_dimension_numbers": numbers, "precision_config": _precision(op)}


@instruction("dot_general", "dot")
def _dot_general(op: Op) -> Fields:
    numbers = _dot_dimensions(fields_of(op["dot_dimension_numbers"]))
    return {"dot_dimension_numbers": numbers, "precision_config": _precision(op)}


@instruction("chlo.ragged_dot", "ragged-dot")
def _ragged_dot(op: Op) -> Fields:
    given = fields_of(op["ragged_dot_dimension_numbers"])
    numbers = {name: given.get(name) for name in ("lhs_ragged_dimensions", "rhs_group_dimensions")}
    numbers["dot_dimension_numbers"] = _dot_dimensions(given)
    return {"ragged_dot_dimension_numbers": numbers, "precision_config": _precision(op)}


@instruction("convolution")
def _convolution(op: Op) -> Fields:
    numbers, kernel = convolution_dimensions(op["dimension_numbers"]), op.operands[1].type.shape or ()
    sizes = [kernel[axis] for axis in numbers.get("kernel_spatial_dimensions", ())]
    return {
        "window": window(op, sizes, "lhs_dilation", "rhs_dilation"),
        "convolution_dimension_numbers": numbers,
        "feature_group_count": op["feature_group_count"],
        "batch_group_count": op["batch_group_count"],
        "precision_config": _precision(op),
    }


@instruction("fft")
def _fft(op: Op) -> Fields:
    return {"fft_type": case_of(op["fft_type"]), "fft_length": integers(op, "fft_length")}


@instruction("cholesky")
def _cholesky(op: Op) -> Fields:
    return {"cholesky_options": {"lower": op.get("lower", False)}}


@instruction("triangular_solve")
def _triangular_solve(op: Op) -> Fields:
    options = {name: op[name] for name in ("left_side", "lower", "unit_diagonal")}
    return {"triangular_solve_options": options | {"transpose_a": case_of(op["transpose_a"])}}


@instruction("batch_norm_grad")
@instruction("batch_norm_inference")
@instruction("batch_norm_training")
def _batch_norm(op: Op) -> Fields:
    return {"epsilon": op["epsilon"], "feature_index": op["feature_index"]}
