import numpy as np

from tests.ops.table import Callee, bf16, call, f32, i8, i32, ints, row
from workbench import protos


def numbers(field, **values):
    return type(getattr(protos.HloInstructionProto(), field))(**values).SerializeToString()


def scalar(draw, value):
    return np.asarray(value, draw.dtype)


@row("XlaDot XlaDotV2", (f32, i8), xla=True)
def dot(draw):
    dimensions = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]}
    dimensions |= {"lhs_batch_dimensions": [0], "rhs_batch_dimensions": [2]}
    result = {"preferred_element_type": i32 if draw.dtype == i8 else f32} if "V2" in draw.name else {}
    return call(
        draw.array((2, 3, 4)),
        draw.array((3, 5, 2)),
        dimension_numbers=numbers("dot_dimension_numbers", **dimensions),
        precision_config=numbers("precision_config", operand_precision=draw.choice([], [2, 2])),
        **result,
    )


@row("XlaConv XlaConvV2", rounds=2, xla=True)
def convolve(draw):
    layout = {"input_batch_dimension": 0, "input_feature_dimension": 2, "input_spatial_dimensions": [1]}
    layout |= {"output_batch_dimension": 1, "output_feature_dimension": 0, "output_spatial_dimensions": [2]}
    layout |= {
        "kernel_input_feature_dimension": 1,
        "kernel_output_feature_dimension": 0,
        "kernel_spatial_dimensions": [2],
    }
    window = ints(draw.integer(1, 2)), ints([2, -1]), ints(draw.integer(1, 2)), ints(2), np.int32(2)
    return call(
        draw.array((2, 7, 4)),
        draw.array((6, 2, 3)),
        *window,
        dimension_numbers=numbers("convolution_dimension_numbers", **layout),
        precision_config=b"",
        **({"preferred_element_type": f32} if "V2" in draw.name else {}),
    )


def _starts(draw):
    """Four starts, some out of range, with the index vector first, last or left out."""
    shape, axis = draw.choice(((1, 4), 0), ((4, 1), 1), ((4,), 1))
    return draw.array(shape, i32, -1, 5), axis


@row("XlaGather", rounds=3, xla=True)
def gather(draw):
    starts, axis = _starts(draw)
    dimensions = numbers("gather_dimension_numbers", offset_dims=[1, 2], start_index_map=[0], index_vector_dim=axis)
    return call(draw.array((5, 3)), starts, ints(2, 3), dimension_numbers=dimensions, indices_are_sorted=False)


@row("XlaScatter", (f32, i32), rounds=2, xla=True)
def scatter(draw):
    starts, axis = _starts(draw)
    fields = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    return call(
        draw.array((5, 3)),
        starts,
        draw.array((4, 3)),
        update_computation=Callee(draw.choice("AddV2", "Maximum"), (draw.dtype,) * 2),
        dimension_numbers=numbers("scatter_dimension_numbers", index_vector_dim=axis, **fields),
        indices_are_sorted=False,
    )


@row("XlaPad", xla=True)
def pad(draw):
    return call(draw.array((3, 4)), draw.array(()), ints(1, -1), ints(0, 2), ints(2, 0))


@row("XlaDynamicSlice", rounds=3, xla=True)
def dynamic_slice(draw):
    return call(draw.array((4, 5)), draw.array((2,), i32, -2, 6), ints(2, 3))


@row("XlaDynamicUpdateSlice", rounds=3, xla=True)
def dynamic_update_slice(draw):
    return call(draw.array((4, 5)), draw.array((2, 3)), draw.array((2,), i32, -2, 6))


@row("XlaSetDynamicDimensionSize", xla=True)
def set_dimension_size(draw):
    return call(draw.array((4, 5)), np.int32(1), np.int32(3))


@row("XlaReduce", (f32, i32), xla=True)
def reduce(draw):
    return call(
        draw.array((2, 3, 4)), scalar(draw, 1), dimensions_to_reduce=[0, 2], reducer=Callee("Mul", (draw.dtype,) * 2)
    )


@row("XlaVariadicReduce XlaVariadicReduceV2", xla=True)
def reduce_together(draw):
    reducer = Callee("AddV2", (f32,) * 4, ((0, 2), (1, 3)))
    return call(list(draw.array((2, 3, 4))), [scalar(draw, 0)] * 2, dimensions_to_reduce=[1], reducer=reducer)


@row("XlaReduceWindow", rounds=2, xla=True)
def reduce_window(draw):
    window = ints(2, 3), ints(1, 2), ints(draw.integer(1, 2), 1), ints(1, draw.integer(1, 2)), ints([1, 0], [0, 2])
    return call(draw.array((4, 6)), scalar(draw, -np.inf), *window, computation=Callee("Maximum", (f32, f32)))


@row("XlaSelectAndScatter", rounds=3, xla=True)
def select_and_scatter(draw):
    functions = {
        "select": Callee(draw.choice("GreaterEqual", "Less"), (f32, f32)),
        "scatter": Callee("AddV2", (f32, f32)),
    }
    window = ints(2, 3), ints(1, 2), ints([1, 0], [1, 1])
    return call(draw.array((4, 5)).round(), *window, draw.array((4, 3)), scalar(draw, 0), **functions)


@row("XlaSort", (f32, i32), xla=True)
def sort(draw):
    return call(draw.array((3, 7)))


@row("XlaKeyValueSort", xla=True)
def sort_by_key(draw):
    return call(draw.distinct((3, 7)), draw.array((3, 7), i32))


@row("XlaVariadicSort", rounds=4, xla=True)
def sort_together(draw):
    shape, comparator = (draw.integer(1, 20), 5), Callee(draw.choice("Less", "Greater"), (i32, i32, f32, f32))
    return call(
        [draw.array(shape, i32), draw.array(shape)],
        np.int32(draw.choice(0, 0, 1)),
        comparator=comparator,
        is_stable=True,
    )


@row("XlaReducePrecision", (f32, bf16), xla=True, slack=0)
def reduce_precision(draw):
    return call(draw.with_edges((30,)), exponent_bits=3, mantissa_bits=2)


@row("XlaBroadcastHelper", xla=True)
def broadcast_helper(draw):
    return call(draw.array((2, 3, 4)), draw.array((3,)), ints(1))
