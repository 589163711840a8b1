"""Ops that measure true sizes, compute with them, or change only the shape of a tensor."""

from dataclasses import dataclass

from workbench.ir import I1
from workbench.ops.arrays import axis_of, require
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size, clipped, if_equal, least, maximum, minimum, product
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, bound_of, broadcast_sizes


@padding_rule("Shape")
def shape_of(program: Program, x: Padded) -> Padded:
    return program.tensor(x.sizes, program.op.result.type.element)


@padding_rule("ShapeN")
def shape_of_each(program: Program, inputs: list[Padded]) -> list[Padded]:
    return [program.tensor(x.sizes, program.op.result_types[0].element) for x in inputs]


@padding_rule("Size")
def size_of(program: Program, x: Padded) -> Padded:
    return program.tensor(product(x.sizes), program.op.result.type.element)


@padding_rule("Rank")
def rank_of(program: Program, x: Padded) -> Padded:
    return program.tensor(x.rank)


@padding_rule("ToBool")
def to_bool(program: Program, x: Padded) -> Padded:
    return program.tensor(product(x.sizes)).cast(I1)


@padding_rule("Reshape", takes_part=True)
def reshape(program: Program, x: Padded, shape: Padded) -> Padded:
    sizes, count = shape.entries, product(x.sizes)
    require(sizes.count(-1) <= 1, "more than one size is -1")
    if -1 in sizes:
        sizes = [size if isinstance(size, int) else maximum(size, 0) for size in sizes]
    for axis, size in enumerate(sizes):
        others = [*sizes[:axis], *sizes[axis + 1 :]]
        if least(size) < 0:  # At run time too, -1 stands for what remains.
            remaining, is_determined = _remaining(list(x.sizes), others), all(least(own) >= 1 for own in others)
            sizes[axis] = remaining if is_determined else if_equal(size, -1, remaining, maximum(size, 0))
        elif not isinstance(size, int) and all(least(other) >= 1 for other in others):
            sizes[axis] = minimum(size, bound_of(count) // int(least(product(others))))
    return x.reshaped(sizes)


def _remaining(sizes: list[Size], given: list[Size]) -> Size:
    """The product of `sizes` divided by that of `given`."""
    divisors = []
    for size in given:
        if size in sizes:
            sizes.remove(size)
        else:
            divisors.append(size)
    return product(sizes) // maximum(product(divisors), 1)


@padding_rule("ExpandDims")
def expand_dims(program: Program, x: Padded, axis: Padded) -> Padded:
    position = axis_of(axis.known, x.rank + 1)
    return x.reshaped((*x.sizes[:position], 1, *x.sizes[position:]))


@padding_rule("Squeeze")
def squeeze(program: Program, x: Padded, *, squeeze_dims: tuple[int, ...]) -> Padded:
    """As in XLA, a size that is known only at run time is squeezed only if the op names it."""
    gone = {x.axis(int(axis)) for axis in squeeze_dims} or {axis for axis, size in enumerate(x.sizes) if size == 1}
    require(all(x.sizes[axis] == 1 or axis in x.padded_axes for axis in gone), "only a size of 1 can be squeezed")
    ones = x.sized(1 if axis in gone else size for axis, size in enumerate(x.sizes))
    return ones.reshaped([size for axis, size in enumerate(x.sizes) if axis not in gone])


@padding_rule("BroadcastTo")
def broadcast_to(program: Program, x: Padded, shape: Padded) -> Padded:
    sizes = [maximum(size, 0) for size in shape.entries]
    require(x.rank <= len(sizes), "the operand has more dimensions than the shape")
    for axis, own in enumerate(x.sizes, len(sizes) - x.rank):
        if isinstance(own, int) and own != 1:
            sizes[axis] = own
    return x.stretched(sizes).broadcast_to(map(bound_of, sizes)).sized(sizes)


@padding_rule("BroadcastArgs")
def broadcast_args(program: Program, first: Padded, second: Padded) -> Padded:
    return program.tensor(broadcast_sizes(first.entries, second.entries), first.element)


@dataclass(frozen=True, eq=False)
class BroadcastAxes(Padded):
    """Stands for the axes along which a tensor of `shape` was broadcast, which differ from run to run."""

    shape: tuple[Size, ...]

    @property
    def is_plain(self) -> bool:
        return False


@padding_rule("BroadcastGradientArgs")
def broadcast_gradient_args(program: Program, first: Padded, second: Padded) -> list[BroadcastAxes]:
    """Only for the use that gradients make of it: a sum that is then reshaped."""
    for result in program.op.results:
        for user, index in result.uses:
            is_reshaped = user.get("keep_dims") or all(own.name == "tf.Reshape" for own in user.users)
            if (user.name, index) != ("tf.Sum", 1) or not is_reshaped:
                raise CannotPadError(f"gives axes that are known only at run time to '{user.name}'")
    rank = max(len(first.entries), len(second.entries))
    return [
        BroadcastAxes(program, own.value, own.sizes, (1,) * (rank - len(own.entries)) + tuple(own.entries))
        for own in (first, second)
    ]


@padding_rule("UnravelIndex")
def unravel_index(program: Program, indices: Padded, dims: Padded) -> Padded:
    return program.again(indices.masked(0), dims.sized([len(dims.entries)]))[0].sized([*dims.sizes, *indices.sizes])


@padding_rule("XlaSetDynamicDimensionSize", takes_part=True)
def set_dimension_size(program: Program, x: Padded, axis: Padded, size: Padded) -> Padded:
    position = x.axis(axis)
    return x.resized(position, clipped(size.entry, 0, x.bounds[position]))


@padding_rule("XlaRemoveDynamicDimensionSize")
def remove_dimension_size(program: Program, x: Padded, axis: Padded) -> Padded:
    if x.axis(axis) in x.padded_axes:
        raise CannotPadError("would make padding part of its result; use tf.pad to get a static size")
    return x
