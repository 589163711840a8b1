"""The ops that spell XLA's own, as `jax2tf` and `tf2xla` write them. A function attribute arrives as a callable."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from workbench.ops.arrays import Array, Constant, DType, axis_of, integers, is_float, require
from workbench.ops.definition import VALUE, kernel
from workbench.ops.interfaces import Elementwise
from workbench.ops.lazy_jax import jax, jnp, lax
from workbench.ops.numerics import total_order
from workbench.ops.shape_rules import like_each, like_first

Function = Callable[..., list[Array]]


def _message(field: str, data: str) -> Any:
    """`data` as the message that an HLO instruction holds in `field`."""
    from workbench import protos

    message = protos.decode(type(getattr(protos.HloInstructionProto(), field)), data)
    require(message is not None, f"an attribute does not hold {field.replace('_', ' ')}")
    return message


def _fields(message: Any, *names: str) -> list[tuple[int, ...]]:
    return [tuple(getattr(message, name)) for name in names]


def _precision(config: str) -> tuple[Any, ...] | None:
    return tuple(map(lax.Precision, _message("precision_config", config).operand_precision)) or None


def _values(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, VALUE)


@kernel("tf.XlaDot", "tf.XlaDotV2")
def dot(lhs: Array, rhs: Array, *, dimension_numbers: str, precision_config: str, dtype: DType) -> Array:
    numbers = _message("dot_dimension_numbers", dimension_numbers)
    pairs = [_fields(numbers, f"lhs_{kind}_dimensions", f"rhs_{kind}_dimensions") for kind in ("contracting", "batch")]
    return lax.dot_general(lhs, rhs, pairs, _precision(precision_config), dtype)


def convolution_layouts(numbers: Any) -> Any:
    """Return JAX's form of a message of dimension numbers."""
    return lax.ConvDimensionNumbers(
        (numbers.input_batch_dimension, numbers.input_feature_dimension, *numbers.input_spatial_dimensions),
        (
            numbers.kernel_output_feature_dimension,
            numbers.kernel_input_feature_dimension,
            *numbers.kernel_spatial_dimensions,
        ),
        (numbers.output_batch_dimension, numbers.output_feature_dimension, *numbers.output_spatial_dimensions),
    )


@kernel("tf.XlaConv", "tf.XlaConvV2", needs=_values("strides", "padding", "lhs_dilation", "rhs_dilation", "groups"))
def convolve(
    lhs: Array,
    rhs: Array,
    strides: Constant,
    padding: Constant,
    lhs_dilation: Constant,
    rhs_dilation: Constant,
    groups: Constant,
    *,
    dimension_numbers: str,
    precision_config: str,
    batch_group_count: int = 1,
    dtype: DType,
) -> Array:
    layouts = convolution_layouts(_message("convolution_dimension_numbers", dimension_numbers))
    window = integers(strides), padding.tolist(), integers(lhs_dilation) or None, integers(rhs_dilation) or None
    counts = groups.item(), batch_group_count
    return lax.conv_general_dilated(
        lhs.astype(dtype), rhs.astype(dtype), *window, layouts, *counts, _precision(precision_config)
    )


def _index_vectors_last(indices: Array, axis: int, batching: Sequence[int]) -> tuple[Array, tuple[int, ...]]:
    moved = indices[..., None] if axis == indices.ndim else jnp.moveaxis(indices, axis, -1)
    return moved, tuple(dimension - (dimension > axis) for dimension in batching)


@kernel("tf.XlaGather", needs={"sizes": VALUE})
def gather(x: Array, starts: Array, sizes: Constant, *, dimension_numbers: str, indices_are_sorted: bool) -> Array:
    numbers = _message("gather_dimension_numbers", dimension_numbers)
    starts, batching = _index_vectors_last(starts, numbers.index_vector_dim, numbers.start_indices_batching_dims)
    fields = _fields(numbers, "offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims")
    dimensions = lax.GatherDimensionNumbers(*fields, batching)
    return lax.gather(x, starts, dimensions, integers(sizes), indices_are_sorted=indices_are_sorted, mode="clip")


@kernel("tf.XlaScatter", shape=like_first)
def scatter(
    x: Array,
    starts: Array,
    updates: Array,
    *,
    update_computation: Function,
    dimension_numbers: str,
    indices_are_sorted: bool,
) -> Array:
    numbers = _message("scatter_dimension_numbers", dimension_numbers)
    starts, batching = _index_vectors_last(starts, numbers.index_vector_dim, numbers.scatter_indices_batching_dims)
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims", "input_batching_dims"
    # No public function takes a combiner of two operands, but the primitive does.
    combiner = jax.make_jaxpr(update_computation)(*[jax.ShapeDtypeStruct((), x.dtype)] * 2)
    require(not combiner.consts, "the update computation may hold only scalar constants")
    dimensions = lax.ScatterDimensionNumbers(*_fields(numbers, *names), batching)
    plain = partial(lax.scatter, dimension_numbers=dimensions, indices_are_sorted=indices_are_sorted, mode="drop")
    # Its other parameters change with JAX's version, so they are taken from a plain scatter.
    parameters = jax.make_jaxpr(plain)(x, starts, updates).eqns[-1].params
    return lax.scatter_p.bind(x, starts, updates, **parameters | {"update_jaxpr": combiner.jaxpr})


@kernel("tf.XlaPad", needs=_values("low", "high", "interior"))
def pad(x: Array, value: Array, low: Constant, high: Constant, interior: Constant) -> Array:
    return lax.pad(x, value, list(zip(integers(low), integers(high), integers(interior), strict=True)))


@kernel("tf.XlaVariadicReduce", "tf.XlaVariadicReduceV2")
def reduce_together(
    inputs: list[Array], starts: list[Array], *, dimensions_to_reduce: tuple[int, ...], reducer: Function
) -> list[Array]:
    return list(lax.reduce(inputs, starts, lambda first, second: reducer(*first, *second), dimensions_to_reduce))


@kernel("tf.XlaReduce")
def reduce_one(x: Array, start: Array, *, dimensions_to_reduce: tuple[int, ...], reducer: Function) -> list[Array]:
    return reduce_together([x], [start], dimensions_to_reduce=dimensions_to_reduce, reducer=reducer)


@kernel("tf.XlaReduceWindow", needs=_values("sizes", "strides", "base_dilations", "window_dilations", "padding"))
def reduce_window(
    x: Array,
    start: Array,
    sizes: Constant,
    strides: Constant,
    base_dilations: Constant,
    window_dilations: Constant,
    padding: Constant,
    *,
    computation: Function,
) -> Array:
    dilations = integers(base_dilations) or None, integers(window_dilations) or None
    window = integers(sizes), integers(strides), padding.tolist(), *dilations
    return lax.reduce_window(x, start, lambda first, second: computation(first, second)[0], *window)


@kernel("tf.XlaSelectAndScatter", needs=_values("sizes", "strides", "padding"), shape=like_first)
def select_and_scatter(
    x: Array,
    sizes: Constant,
    strides: Constant,
    padding: Constant,
    source: Array,
    start: Array,
    *,
    select: Function,
    scatter: Function,
) -> Array:
    """One step for each element of the window, in the order in which XLA visits them."""
    margins, keeps, combine = [(*pair, 0) for pair in padding.tolist()], _mapped(select), _mapped(scatter)
    values, is_real = lax.pad(x, x.dtype.type(0), margins), lax.pad(jnp.ones(x.shape, bool), False, margins)
    spans = (np.array(source.shape) - 1) * strides + 1
    views = [tuple(map(slice, corner, corner + spans, integers(strides))) for corner in np.ndindex(integers(sizes))]

    def choose(state: tuple[Array, Array], step: int) -> tuple[Array, Array]:
        (best, chosen), view = state, views[step]
        wins = is_real[view] & ((chosen < 0) | ~keeps(best, values[view]))
        return jnp.where(wins, values[view], best), jnp.where(wins, step, chosen)

    _, chosen = reduce(choose, range(len(views)), (values[views[0]], jnp.full(source.shape, -1, np.int32)))
    result = jnp.broadcast_to(start, values.shape)
    for step, view in enumerate(views):
        result = result.at[view].set(jnp.where(chosen == step, combine(result[view], source), result[view]))
    return lax.pad(result, start, [(-low, -high, 0) for low, high, _ in margins])


def _mapped(function: Function) -> Any:
    """A function of scalars with one result, applied elementwise."""
    return jnp.vectorize(lambda *scalars: jnp.asarray(function(*scalars)[0]))


@kernel("tf.XlaSort", shape=like_first)
def sort(x: Array) -> Array:
    return sort_by_key(x, x)[0] if is_float(x) else lax.sort(x)


@kernel("tf.XlaKeyValueSort", shape=lambda keys, values: [keys.shape, values.shape])
def sort_by_key(keys: Array, values: Array) -> list[Array]:
    return list(lax.sort((total_order(keys, jnp), keys, values))[1:])


@kernel("tf.XlaVariadicSort", needs={"axis": VALUE}, shape=lambda inputs, axis: like_each(inputs))
def sort_together(inputs: list[Array], axis: Constant, *, comparator: Function) -> list[Array]:
    """JAX sorts only by keys, so this is a bitonic network; positions break ties, which makes it stable."""
    position = axis_of(axis, inputs[0].ndim)
    count, precedes = inputs[0].shape[position], _mapped(comparator)
    if count < 2 or not inputs[0].size:
        return inputs
    levels, places = (count - 1).bit_length(), jnp.arange(count, dtype=np.int32)
    # Partners differ in the bits of a mask. In this form every pair is put in rising order, so any length works.
    masks = [mask for level in range(levels) for mask in ((2 << level) - 1, *[1 << bit for bit in range(level)][::-1])]

    def exchange(rows: list[Array], mask: Array) -> tuple[list[Array], None]:
        partners = jnp.where(places ^ mask < count, places ^ mask, places)
        pairs = [(row, row[..., partners]) for row in rows]
        mine_first = precedes(*[value for pair in pairs[:-1] for value in pair])
        theirs_first = precedes(*[value for pair in pairs[:-1] for value in pair[::-1]])
        is_first = jnp.where(mine_first == theirs_first, pairs[-1][0] < pairs[-1][1], mine_first)
        return [jnp.where(is_first == (places < partners), *pair) for pair in pairs], None

    rows = [jnp.moveaxis(x, position, -1) for x in inputs]
    rows, _ = lax.scan(exchange, [*rows, jnp.broadcast_to(places, rows[0].shape)], np.array(masks, np.int32))
    return [jnp.moveaxis(row, -1, position) for row in rows[:-1]]


@kernel("tf.XlaReducePrecision", shape=like_first, traits=[Elementwise()])
def reduce_precision(x: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    require(exponent_bits > 0 and mantissa_bits >= 0, "it needs an exponent bit, and no fewer than 0 mantissa bits")
    width = 8 * x.dtype.itemsize
    return lax.reduce_precision(x, min(exponent_bits, width), min(mantissa_bits, width))


@kernel("tf.XlaOptimizationBarrier", shape=like_each)
def optimization_barrier(inputs: list[Array]) -> list[Array]:
    return list(lax.optimization_barrier(inputs))


@kernel("tf.XlaBroadcastHelper", needs={"axes": VALUE})
def broadcast_helper(lhs: Array, rhs: Array, axes: Constant) -> list[Array]:
    """The operand of lower rank, with its dimensions placed at `axes` of the other's."""
    rank = max(lhs.ndim, rhs.ndim)
    missing = [axis for axis in range(rank) if axis not in axes]
    return [jnp.expand_dims(x, missing) if axes.size and x.ndim < rank else x for x in (lhs, rhs)]
