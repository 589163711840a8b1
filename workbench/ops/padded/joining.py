"""Ops that join padded tensors and take them apart."""

from workbench.ops.arrays import axis_of, require
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size, if_equal, maximum
from workbench.ops.padded.slicing import taken
from workbench.ops.padded.tensors import Padded, Program, aligned, common_size


@padding_rule("ConcatV2")
def concat(program: Program, values: list[Padded], axis: Padded) -> Padded:
    position = values[0].axis(axis)
    require(len({x.rank for x in values}) == 1, "the operands must have one rank")
    columns = enumerate(zip(*[x.sizes for x in values], strict=True))
    sizes = [sum(column) if own == position else common_size(column) for own, column in columns]
    parts = [x.sized([*sizes[:position], x.sizes[position], *sizes[position + 1 :]]) for x in values]
    joined, gaps = program.join(parts, position), 0
    offset: Size = 0
    for part in parts:
        if gaps:  # It moves up, over the padding of those before it.
            starts = [offset if own == position else 0 for own in range(part.rank)]
            joined = program.emit("tf.XlaDynamicUpdateSlice", joined, part, starts)
        offset += part.sizes[position]
        gaps += position in part.padded_axes
    return joined.sized(sizes)


@padding_rule("Concat")
def concat_axis_first(program: Program, axis: Padded, values: list[Padded]) -> Padded:
    return concat(program, values, axis)


@padding_rule("Pack")
def pack(program: Program, values: list[Padded], *, axis: int) -> Padded:
    alike = aligned(*values)
    sizes, position = alike[0].sizes, axis_of(int(axis), alike[0].rank + 1)
    return program.again(*alike)[0].sized((*sizes[:position], len(values), *sizes[position:]))


@padding_rule("Unpack")
def unpack(program: Program, x: Padded, *, axis: int) -> list[Padded]:
    position = x.axis(int(axis))
    parts = program.again(x.resized(position, common_size([x.sizes[position], len(program.op.results)])))
    return [part.sized((*x.sizes[:position], *x.sizes[position + 1 :])) for part in parts]


@padding_rule("Split")
def split(program: Program, axis: Padded, x: Padded) -> list[Padded]:
    position, count = x.axis(axis), len(program.op.results)
    size = x.sizes[position] // count
    return [taken(x, position, size * part, size) for part in range(count)]


@padding_rule("SplitV", takes_part=True)
def split_unevenly(program: Program, x: Padded, sizes: Padded, axis: Padded) -> list[Padded]:
    position = x.axis(axis)
    rest = x.sizes[position] - sum(maximum(size, 0) for size in sizes.entries)
    counts = [if_equal(size, -1, rest, size) for size in sizes.entries]
    return [taken(x, position, sum(counts[:part]), count) for part, count in enumerate(counts)]
