"""Slices whose bounds are run-time data or whose operand is padded, their gradients, and assignment to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.ops.arrays import integers, require
from workbench.ops.binding import bind
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size, clipped, if_equal, if_less, least, maximum, minimum, most
from workbench.ops.padded.tensors import Padded, Program, bound_of


@dataclass(frozen=True)
class _Span:
    """What a slice takes along one axis."""

    start: Size
    count: Size
    step: int = 1


def taken(x: Padded, axis: int, start: Size, count: Size, step: int = 1) -> Padded:
    """`count` slices of `x` along `axis`, from `start` on."""
    count = clipped(count, 0, x.bounds[axis])
    sizes = (*x.sizes[:axis], count, *x.sizes[axis + 1 :])
    if isinstance(start, int) and step == 1 and 0 <= start <= x.bounds[axis]:
        return x.cut(axis, start, min(bound_of(count), x.bounds[axis] - start)).sized(sizes)
    return x.rearranged(axis, x.program.iota(bound_of(count)) * step + start, count)


def placed(background: Padded, block: Padded, spans: Sequence[_Span]) -> Padded:
    """`background` with `block`, which has the same rank, at `spans`."""
    program, is_covered = block.program, None
    for axis, (span, size) in enumerate(zip(spans, background.sizes, strict=True)):
        if span == _Span(0, size):
            block = block.resized(axis, size)
            continue
        offsets = program.iota(background.bounds[axis]) - span.start
        sources = offsets // span.step
        is_hit = (sources >= 0) & (sources < span.count) & (None if span.step == 1 else (offsets % span.step).equals(0))
        is_covered = is_hit.along(axis, block.rank) & is_covered
        block = block.rearranged(axis, sources, size)
    return block if is_covered is None else program.where(is_covered, block, background).sized(background.sizes)


def placed_at(background: Padded, block: Padded, starts: Sequence[Size]) -> Padded:
    return placed(background, block, list(map(_Span, starts, block.sizes)))


def filled(value: Padded, sizes: Sequence[Size]) -> Padded:
    return value.broadcast_to(map(bound_of, sizes)).sized(sizes)


@padding_rule("Slice", takes_part=True)
def take_slice(program: Program, x: Padded, begin: Padded, size: Padded) -> Padded:
    require(len(begin.entries) == len(size.entries) == x.rank, "begin and size must have one number for each dimension")
    for axis, (start, count) in enumerate(zip(begin.entries, size.entries, strict=True)):
        x = taken(x, axis, start, if_equal(count, -1, x.sizes[axis] - maximum(start, 0), count))
    return x


@padding_rule("XlaDynamicSlice")
def dynamic_slice(program: Program, x: Padded, starts: Padded, sizes: Padded) -> Padded:
    for axis, (start, count) in enumerate(zip(starts.entries, sizes.entries, strict=True)):
        x = taken(x, axis, clipped(start, 0, x.sizes[axis] - count), count)
    return x


@padding_rule("XlaDynamicUpdateSlice")
def dynamic_update_slice(program: Program, x: Padded, update: Padded, starts: Padded) -> Padded:
    by_axis = zip(starts.entries, x.sizes, update.sizes, strict=True)
    return placed_at(x, update, [clipped(start, 0, whole - part) for start, whole, part in by_axis])


def _from_front(index: Size, size: Size) -> Size:
    return if_less(index, 0, index + size, index)


def _range(size: Size, begin: Size | None, end: Size | None, step: int) -> _Span:
    """What Python's `[begin:end:step]` takes of `size` elements."""
    require(step != 0, "a stride is 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first, last = (low, high) if step > 0 else (high, low)
    first = first if begin is None else clipped(_from_front(begin, size), low, high)
    last = last if end is None else clipped(_from_front(end, size), low, high)
    sign = 1 if step > 0 else -1
    length = minimum(maximum((last - first) * sign, 0), bound_of(size))
    if begin is not None and end is not None and least(apart := (end - begin) * sign) >= 0:
        length = minimum(length, int(min(most(apart), bound_of(size))))  # `x[i : i + 3]` has 3 elements at most.
    return _Span(first, (length + abs(step) - 1) // abs(step), step)


def _selection(
    program: Program, sizes: Sequence[Size], begin: Padded, end: Padded, strides: Padded
) -> tuple[list[_Span], list[Size]]:
    """What a strided slice takes along each axis, and the sizes of its result."""
    attributes, steps = bind(program.op).attributes, integers(strides.known)

    def is_set(mask: str, entry: int) -> bool:
        return bool(attributes.get(f"{mask}_mask", 0) >> entry & 1)

    indexing = [entry for entry in range(len(steps)) if not is_set("ellipsis", entry) and not is_set("new_axis", entry)]
    require(len(indexing) <= len(sizes), f"there are too many indices for a tensor of rank {len(sizes)}")
    spans: list[_Span] = []
    result: list[Size] = []
    for entry, (first, last, step) in enumerate(zip(begin.entries, end.entries, steps, strict=True)):
        if is_set("ellipsis", entry):
            skipped = sizes[len(spans) :][: len(sizes) - len(indexing)]
            spans += [_Span(0, size) for size in skipped]
            result += skipped
        elif is_set("new_axis", entry):
            result.append(1)
        elif is_set("shrink_axis", entry):
            spans.append(_Span(_from_front(first, sizes[len(spans)]), 1))
        else:
            ends = [None if is_set(mask, entry) else bound for mask, bound in (("begin", first), ("end", last))]
            spans.append(_range(sizes[len(spans)], ends[0], ends[1], step))
            result.append(spans[-1].count)
    rest = sizes[len(spans) :]
    return [*spans, *(_Span(0, size) for size in rest)], [*result, *rest]


@padding_rule("StridedSlice", takes_part=True)
def strided_slice(program: Program, x: Padded, begin: Padded, end: Padded, strides: Padded) -> Padded:
    spans, sizes = _selection(program, x.sizes, begin, end, strides)
    for axis, span in enumerate(spans):
        x = taken(x, axis, span.start, span.count, span.step).resized(axis, span.count)
    return x.reshaped(sizes)


@padding_rule("TensorStridedSliceUpdate ResourceStridedSliceAssign")
def strided_update(program: Program, x: Padded, begin: Padded, end: Padded, strides: Padded, value: Padded) -> Padded:
    spans, sizes = _selection(program, x.sizes, begin, end, strides)
    require(value.rank <= len(sizes), "the value has more dimensions than the slice")
    return placed(x, _as_block(filled(value.stretched(sizes), sizes), spans), spans)


@padding_rule("StridedSliceGrad", takes_part=True)
def strided_slice_grad(
    program: Program, shape: Padded, begin: Padded, end: Padded, strides: Padded, dy: Padded
) -> Padded:
    zeros = filled(program.tensor(0, dy.element), shape.entries)
    spans, sizes = _selection(program, zeros.sizes, begin, end, strides)
    return placed(zeros, _as_block(dy.sized(sizes), spans), spans)


def _as_block(part: Padded, spans: Sequence[_Span]) -> Padded:
    return part.reshaped([span.count for span in spans])
