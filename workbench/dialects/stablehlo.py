"""The `stablehlo` dialect. Its ops print in generic form; its own attributes are text, read and made here."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.ir import Builder, Dense, DenseArray, Module, Op, Opaque, TensorType, Type, Value
from workbench.ir.registry import DIALECTS, OpSpec

REPLICA_ID = TensorType((), Type("ui32"))
TOKEN = Type("!stablehlo.token")

_COLLECTIVE = "replica_groups channel_handle"
_CONVOLUTION = (
    "window_strides lhs_dilation rhs_dilation window_reversal dimension_numbers feature_group_count "
    "batch_group_count precision_config"
)
_APPROXIMATED = "cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh"
_INHERENT = {
    **dict.fromkeys(_APPROXIMATED.split(), "result_accuracy"),
    **dict.fromkeys(("batch_norm_grad", "batch_norm_inference", "batch_norm_training"), "epsilon feature_index"),
    **dict.fromkeys(("concatenate", "get_dimension_size", "set_dimension_size"), "dimension"),
    **dict.fromkeys(("map", "reduce", "reverse"), "dimensions"),
    **dict.fromkeys(("iota", "dynamic_iota"), "iota_dimension"),
    **dict.fromkeys(("send", "recv"), "channel_handle is_host_transfer source_target_pairs"),
    "all_gather": f"all_gather_dim {_COLLECTIVE} use_global_device_ids",
    "all_reduce": f"{_COLLECTIVE} use_global_device_ids",
    "all_to_all": f"split_dimension concat_dimension split_count {_COLLECTIVE}",
    "broadcast": "broadcast_sizes",
    "broadcast_in_dim": "broadcast_dimensions",
    "cholesky": "lower",
    "collective_broadcast": _COLLECTIVE,
    "collective_permute": "source_target_pairs channel_handle",
    "compare": "comparison_direction compare_type",
    "composite": "name composite_attributes decomposition version",
    "constant": "value",
    "convolution": f"{_CONVOLUTION} padding",
    "custom_call": "call_target_name has_side_effect backend_config api_version called_computations "
    "operand_layouts result_layouts output_operand_aliases",
    "dot": "precision_config",
    "dot_general": "dot_dimension_numbers precision_config algorithm",
    "dynamic_broadcast_in_dim": "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    "dynamic_conv": _CONVOLUTION,
    "dynamic_gather": "dimension_numbers indices_are_sorted",
    "dynamic_slice": "slice_sizes",
    "fft": "fft_type fft_length",
    "gather": "dimension_numbers slice_sizes indices_are_sorted",
    "get_tuple_element": "index",
    "infeed": "infeed_config layout",
    "outfeed": "outfeed_config",
    "pad": "edge_padding_low edge_padding_high interior_padding",
    "reduce_precision": "exponent_bits mantissa_bits",
    "reduce_scatter": f"scatter_dimension {_COLLECTIVE} use_global_device_ids",
    "reduce_window": "window_dimensions window_strides base_dilations window_dilations padding",
    "rng": "rng_distribution",
    "rng_bit_generator": "rng_algorithm",
    "scatter": "scatter_dimension_numbers indices_are_sorted unique_indices",
    "select_and_scatter": "window_dimensions window_strides padding",
    "slice": "start_indices limit_indices strides",
    "sort": "dimension is_stable",
    "transpose": "permutation",
    "triangular_solve": "left_side lower unit_diagonal transpose_a",
}

_CASE = re.compile(r"#\w+(?:<\w+\s+|\.\w+<)(\w+)\s*>")
_FIELD = re.compile(r"(\w+)\s*=\s*(\[[^\]]*\]|#[\w.]+<[^>]*>|[^,>\s]+)")
_INTEGER = re.compile(r"-?[0-9]+")


def enum(kind: str, case: str) -> Opaque:
    """`enum("comparison_direction", "LT")`."""
    return Opaque(f"#stablehlo<{kind} {case}>")


def struct(kind: str, **fields: int | Iterable[int]) -> Opaque:
    """`struct("channel_handle", handle=1, type=2)`. Empty lists are left out, as StableHLO prints them."""
    values = {name: value if isinstance(value, int) else list(map(int, value)) for name, value in fields.items()}
    return Opaque(f"#stablehlo.{kind}<{', '.join(f'{name} = {item}' for name, item in values.items() if item != [])}>")


def case_of(attribute: object) -> str | None:
    """The `LT` in `#stablehlo<comparison_direction LT>`. Early versions had a plain string there."""
    if isinstance(attribute, Opaque) and (match := _CASE.fullmatch(attribute.body)):
        return match[1]
    return attribute if isinstance(attribute, str) else None


@lru_cache(maxsize=1024)
def fields_of(attribute: Opaque) -> dict[str, Any]:
    """The fields of `#stablehlo.gather<offset_dims = [1], ...>`: integers, tuples of them, or else their text."""

    def read(text: str) -> object:
        if text.startswith("["):
            return tuple(map(int, _INTEGER.findall(text)))
        return int(text) if _INTEGER.fullmatch(text) else text

    return {name: read(text) for name, text in _FIELD.findall(attribute.body)}


def convolution_dimensions(attribute: Opaque) -> dict[str, Any]:
    """`#stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>` as the fields of its `raw` spelling."""
    if fields := fields_of(attribute):
        return fields
    layouts = ([label.strip() for label in layout.split(",")] for layout in re.findall(r"\[(.*?)\]", attribute.body))
    roles = {"b": "batch", "f": "feature", "i": "input_feature", "o": "output_feature"}
    dimensions: dict[str, Any] = {}
    for tensor, labels in zip(("input", "kernel", "output"), layouts, strict=True):
        spatial = sorted((label for label in labels if label.isdigit()), key=int)
        dimensions[f"{tensor}_spatial_dimensions"] = tuple(map(labels.index, spatial))
        dimensions |= {f"{tensor}_{roles[label]}_dimension": labels.index(label) for label in labels if label in roles}
    return dimensions


def integers(op: Op, name: str, default: Sequence[Any] | None = None) -> list[Any]:
    """An attribute's integers, whether an array or a dense tensor holds them. A matrix gives a list of rows."""
    if default is not None and name not in op:
        return list(default)
    value = op.require(name, (tuple, Dense))
    return list(value.array.tolist() if value.shape else [value.array.item()]) if isinstance(value, Dense) else [*value]


def implied_broadcast(op: Op, operand: Type) -> list[int]:
    """The dimensions of the result that an operand's become, in an op that broadcasts its operands itself."""
    rank, full = operand.rank or 0, op.result.type.rank or 0
    trailing = range(full - rank, full)
    return list(trailing) if rank in (0, full) else integers(op, "broadcast_dimensions", trailing)


def _describe(name: str) -> OpSpec:
    inherent = _INHERENT.get(name.removeprefix("stablehlo."), "")
    return OpSpec(inherent=frozenset(inherent.split()), is_terminator=name == "stablehlo.return")


DIALECTS["stablehlo"] = _describe


def constant(builder: Builder, value: Dense) -> Value:
    return builder.value("stablehlo.constant", [], value.type, {"value": value})


def converted(builder: Builder, value: Value, element: Type) -> Value:
    """`value` with elements of the type `element`; `value` itself if it has those."""
    type_ = TensorType(value.type.shape, element)
    return value if value.type.element is element else builder.value("stablehlo.convert", [value], type_)


def sliced(builder: Builder, value: Value, type_: Type, starts: Sequence[int] = ()) -> Value:
    """The part of `value` that has the type `type_` and begins at `starts`, by default at 0 in each dimension."""
    shape = type_.static_shape or ()
    starts = starts or [0] * len(shape)
    bounds = {"start_indices": starts, "limit_indices": np.add(starts, shape), "strides": [1] * len(shape)}
    return value if value.type is type_ else builder.value("stablehlo.slice", [value], type_, _arrays(bounds))


def padded(builder: Builder, value: Value, type_: Type, starts: Sequence[int] = ()) -> Value:
    """The inverse of `sliced`: a tensor of the type `type_` that has `value` at `starts`, and zeros elsewhere."""
    if value.type is type_:
        return value
    nothing, extra = [0] * (type_.rank or 0), np.subtract(type_.static_shape or (), value.type.static_shape or ())
    low = starts or nothing
    margins = {"edge_padding_low": low, "edge_padding_high": extra - low, "interior_padding": nothing}
    return builder.value("stablehlo.pad", [value, constant(builder, Dense(0, type_.element))], type_, _arrays(margins))


def _arrays(attributes: Mapping[str, Any]) -> dict[str, DenseArray]:
    return {name: DenseArray(values) for name, values in attributes.items()}


def row_major_layout(type_: Type) -> Dense:
    """Return the layout of an operand or a result of a custom call, in which the last axis varies fastest."""
    rank = type_.rank or 0
    return Dense(np.arange(rank)[::-1], TensorType([rank], Type("index")))


def sharded_by(builder: Builder, target: str, value: Value, type_: Type, sharding: str) -> Value:
    """The custom call to `target`, such as `SPMDFullToShardShape`, that gives `value` this type and this sharding."""
    attributes = {"call_target_name": target, "mhlo.sharding": sharding}
    return builder.value("stablehlo.custom_call", [value], type_, attributes)


def replica_id(builder: Builder) -> Value:
    return builder.value("stablehlo.replica_id", [], REPLICA_ID)


def replica_count(op: Op) -> int:
    """For how many replicas the device program around `op` is compiled."""
    return int(Module.around(op).get("mhlo.num_replicas", 1))


def core_count(op: Op) -> int:
    """Among how many cores each replica of the device program around `op` is partitioned."""
    return int(Module.around(op).get("mhlo.num_partitions", 1))
