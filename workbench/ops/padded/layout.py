"""Ops that move, repeat or surround the elements of a padded tensor."""

from workbench.ops.arrays import integers, require
from workbench.ops.padded.rules import by_labels, padding_rule
from workbench.ops.padded.sizes import Size, maximum, minimum
from workbench.ops.padded.slicing import filled, placed_at
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, bound_of, common_size


@padding_rule("Transpose ConjugateTranspose")
def transpose(program: Program, x: Padded, perm: Padded) -> Padded:
    return program.again(x, perm)[0].sized(x.sizes[axis] for axis in x.axes(perm))


@padding_rule("ReverseV2")
def reverse(program: Program, x: Padded, axes: Padded) -> Padded:
    for axis in x.axes(axes):
        x = x.rearranged(axis, program.tensor(x.sizes[axis] - 1) - program.iota(x.bounds[axis]), x.sizes[axis])
    return x


@padding_rule("ReverseSequence")
def reverse_sequence(program: Program, x: Padded, lengths: Padded, *, batch_dim: int) -> list[Padded]:
    batch, axes = x.axis(int(batch_dim)), range(x.rank)
    lengths = lengths.sized([common_size([x.sizes[batch], *lengths.sizes])]).masked(0)
    return by_labels(program, [x, lengths], [axes, [batch]], [axes])


@padding_rule("Roll")
def roll(program: Program, x: Padded, shifts: Padded, axes: Padded) -> Padded:
    for shift, axis in zip(shifts.entries, x.axes(axes), strict=True):
        x = x.rearranged(axis, (program.iota(x.bounds[axis]) - shift) % maximum(x.sizes[axis], 1), x.sizes[axis])
    return x


@padding_rule("Tile")
def tile(program: Program, x: Padded, multiples: Padded) -> Padded:
    require(len(multiples.entries) == x.rank, "there must be one multiple for each dimension")
    counts = [maximum(count, 0) for count in multiples.entries]
    sizes = [size * count for size, count in zip(x.sizes, counts, strict=True)]
    repeated = [axis for axis in x.padded_axes if bound_of(counts[axis]) > 1]
    for axis in repeated:
        x = x.rearranged(axis, program.iota(bound_of(sizes[axis])) % maximum(x.sizes[axis], 1), sizes[axis])
    return program.again(x, [1 if axis in repeated else bound_of(own) for axis, own in enumerate(counts)])[0].sized(
        sizes
    )


def _margins(x: Padded, paddings: Padded) -> tuple[list[Size], list[Size]]:
    """What comes before `x` along each axis, and the sizes with both margins."""
    require(paddings.bounds == (x.rank, 2), "the paddings must have two numbers for each dimension")
    before, after = paddings.entries[::2], paddings.entries[1::2]
    return before, [low + size + high for low, size, high in zip(before, x.sizes, after, strict=True)]


@padding_rule("Pad PadV2")
def pad(program: Program, x: Padded, paddings: Padded, value: Padded | None = None) -> Padded:
    before, sizes = _margins(x, paddings)
    return placed_at(filled(program.tensor(0, x.element) if value is None else value, sizes), x, before)


@padding_rule("MirrorPad")
def mirror_pad(program: Program, x: Padded, paddings: Padded, *, mode: str) -> Padded:
    edge = int(mode == "SYMMETRIC")
    for axis, (low, size) in enumerate(zip(*_margins(x, paddings), strict=True)):
        if size != (own := x.sizes[axis]):
            places = program.iota(bound_of(size)) - low
            mirrored = program.where(places < 0, places * -1 - edge, places * -1 + (2 * own - 2 + edge))
            x = x.rearranged(axis, program.where((places >= 0) & (places < own), places, mirrored), size)
    return x


def _blocks(x: Padded, block_shape: Padded, margins: Padded) -> int:
    """How many elements a block has. In the batch, all examples for one place in a block come before the next."""
    if x.padded_axes != [0] or margins.known.size != 2 * block_shape.known.size:
        raise CannotPadError("takes a size that is known only at run time for the batch only")
    return int(block_shape.known.prod())


@padding_rule("SpaceToBatchND", only_batches=True)
def space_to_batch(program: Program, x: Padded, block_shape: Padded, paddings: Padded) -> Padded:
    count, (moved,) = _blocks(x, block_shape, paddings), program.again(x, block_shape, paddings)
    by_place = moved.reshape([count, x.bounds[0], *moved.bounds[1:]]).resized(1, x.sizes[0])
    return by_place.reshaped([count * x.sizes[0], *moved.bounds[1:]])


@padding_rule("BatchToSpaceND", only_batches=True)
def batch_to_space(program: Program, x: Padded, block_shape: Padded, crops: Padded) -> Padded:
    batch = x.sizes[0] // (count := _blocks(x, block_shape, crops))
    by_place = x.reshaped([count, batch, *x.sizes[1:]]).reshape([count * bound_of(batch), *x.bounds[1:]])
    return program.again(by_place, block_shape, crops)[0].resized(0, batch)


@padding_rule("Diag")
def diag(program: Program, x: Padded) -> Padded:
    return program.again(x)[0].sized(x.sizes * 2)


@padding_rule("DiagPart")
def diag_part(program: Program, x: Padded) -> Padded:
    sizes = list(map(common_size, zip(x.sizes[: x.rank // 2], x.sizes[x.rank // 2 :], strict=True)))
    return program.again(x.sized(sizes * 2))[0].sized(sizes)


@padding_rule("MatrixBandPart")
def band_part(program: Program, x: Padded, lower: Padded, upper: Padded) -> Padded:
    return program.again(x, lower, upper)[0].sized(x.sizes)


def _require_main_diagonal(k: Padded) -> None:
    if any(integers(k.known)):
        raise CannotPadError("takes padded tensors only for the main diagonal")


@padding_rule("MatrixDiagV3")
def matrix_diag(program: Program, x: Padded, k: Padded, rows: Padded, columns: Padded, value: Padded) -> Padded:
    _require_main_diagonal(k)
    square = program.again(x, k, -1, -1, value)[0].sized((*x.sizes, x.sizes[-1]))
    sizes = [x.sizes[-1] if size == -1 else size for size in (rows.entry, columns.entry)]
    return placed_at(filled(value, (*x.sizes[:-1], *sizes)), square, [0] * square.rank)


@padding_rule("MatrixDiagPartV3")
def matrix_diag_part(program: Program, x: Padded, k: Padded, value: Padded) -> Padded:
    _require_main_diagonal(k)
    return program.again(x, k, value)[0].sized((*x.sizes[:-2], minimum(*x.sizes[-2:])))


@padding_rule("MatrixSetDiagV3")
def matrix_set_diag(program: Program, x: Padded, diagonal: Padded, k: Padded) -> Padded:
    _require_main_diagonal(k)
    return program.again(x, diagonal.fitted((*x.bounds[:-2], min(x.bounds[-2:]))), k)[0].sized(x.sizes)
