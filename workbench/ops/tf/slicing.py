"""Slices, their gradients, and assignment to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

import numpy as np

from workbench.dialects.tf import constant_value, is_constant
from workbench.ir import Op, Shape, Value
from workbench.ops.arrays import Array, Constant, Library, along, assume, axis_of, integers, require, sizes_of, zeros
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import Variable
from workbench.ops.interfaces import Rearranges
from workbench.ops.lazy_jax import lax
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first, merge, replaced, unknown


def _sliced(x: Partial, begin: Partial, size: Partial) -> Shape | None:
    if begin.length is not None:
        merge(begin.shape, size.shape, (x.rank,))
    for whole, start, length in zip(x.shape or (), begin.entries or repeat(0), size.entries or repeat(0), strict=False):
        require(start >= 0 and (whole is None or start + max(length, 0) <= whole), "the slice does not fit the operand")
    if size.value is None:
        return unknown(next((rank for rank in (x.rank, size.length, begin.length) if rank is not None), None))
    sizes = integers(size.value)
    starts = (None,) * len(sizes) if begin.value is None else integers(begin.value)
    return tuple(
        length if length >= 0 else None if whole is None or start is None else whole - start
        for whole, start, length in zip(x.sizes(len(sizes)), starts, sizes, strict=True)
    )


def _run_time_begin(op: Op) -> tuple[str, ...]:
    size = constant_value(op.operands[2])
    return () if size is not None and (size < 0).any() else ("begin",)


@kernel("tf.Slice", needs={"begin": VALUE, "size": VALUE}, waives=_run_time_begin, shape=_sliced, traits=[Rearranges()])
def take_slice(x: Array, begin: Array, size: Constant, *, xp: Library) -> Array:
    require(begin.shape == size.shape == (x.ndim,), "begin and size must have one number for each dimension")
    if not isinstance(begin, np.ndarray):
        require((size >= 0).all(), "a size of -1 needs the value of 'begin' at compile time")
        return lax.dynamic_slice(x, list(begin), integers(size), allow_negative_indices=False)
    end = np.where(size == -1, x.shape, begin + size)
    require(
        ((begin >= 0) & (begin <= end) & (end <= x.shape)).all(),
        f"a slice of size {size.tolist()} at {begin.tolist()} does not fit",
    )
    return x[*map(slice, begin.tolist(), end.tolist())] if xp is np else lax.slice(x, begin.tolist(), end.tolist())


@dataclass(frozen=True)
class _Masks:
    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> "_Masks":
        return _Masks(*[attributes.get(f"{name}_mask", 0) for name in _Masks.__match_args__])

    def select(self, shape: Shape, count: int, begin: Any, end: Any, strides: Any) -> tuple[list[Any], Shape]:
        """For each dimension of a tensor the `range` or the one index to take, and the shape of the result.

        What depends on a vector or a size that is None is None too.
        """
        require(self.ellipsis.bit_count() <= 1, "there is more than one ellipsis")
        lengths = {np.shape(vector) for vector in (begin, end, strides) if vector is not None}
        assume(lengths <= {(count,)}, "begin, end and strides must be vectors of one length")
        new_axes = self.new_axis & ~self.ellipsis & ((1 << count) - 1)
        has_ellipsis = 0 < self.ellipsis < 1 << count
        skipped = len(shape) - (count - new_axes.bit_count() - has_ellipsis)
        assume(skipped >= 0, f"there are too many indices for a tensor of rank {len(shape)}")
        picks: list[Any] = []
        sizes: list[int | None] = []
        for entry in range(count + (not has_ellipsis)):
            if entry == count or self.ellipsis >> entry & 1:
                whole = shape[len(picks) : len(picks) + skipped]
                picks += [None if size is None else range(size) for size in whole]
                sizes += whole
            elif new_axes >> entry & 1:
                sizes.append(1)
            elif self.shrink_axis >> entry & 1:
                picks.append(None if begin is None else _index(begin[entry], shape[len(picks)], len(picks)))
            else:
                picks.append(self._range(entry, shape[len(picks)], begin, end, strides))
                sizes.append(None if picks[-1] is None else len(picks[-1]))
        return picks, tuple(sizes)

    def _range(self, entry: int, size: int | None, begin: Any, end: Any, strides: Any) -> range | None:
        bounds = []
        for mask, vector in ((self.begin, begin), (self.end, end), (0, strides)):
            if not mask >> entry & 1 and vector is None:
                return None
            bounds.append(None if mask >> entry & 1 else int(vector[entry]))
        require(bounds[2] != 0, f"strides[{entry}] is 0")
        return None if size is None else range(size)[slice(*bounds)]


def _index(index: Any, size: int | None, axis: int) -> Any:
    if size is None or not isinstance(index, np.integer):
        return index
    assume(-size <= index < size, f"index {index} is outside dimension {axis}, of size {size}")
    return int(index) % size


def _deciding_entries(op: Op) -> dict[str, int]:
    """For `begin` and `end`, a mask of the entries that the shape of the slice depends on."""
    masks, bounds = _Masks.of(op.attributes), op.operands[1:4]
    count = next((vector.type.size for vector in bounds if vector.type.is_static), None)
    if count is None:
        return {}
    ranges = ((1 << count) - 1) & ~(masks.ellipsis | masks.new_axis | masks.shrink_axis)
    return {"begin": ranges & ~masks.begin, "end": ranges & ~masks.end}


def _run_time_bounds(op: Op) -> tuple[str, ...]:
    """`x[:, i]` has the same shape for every `i`."""
    return tuple(name for name, entries in _deciding_entries(op).items() if not entries)


def _run_time_slice_bounds(op: Op) -> tuple[str, ...]:
    """So has `x[i, :3]`, which legalization splits into two slices."""

    def is_spelled_out(bound: Value, entries: int) -> bool:
        pack = bound.producer("tf.Pack") if is_constant(op.operands[3]) else None
        return pack is not None and all(is_constant(part) for at, part in enumerate(pack.operands) if entries >> at & 1)

    pairs = zip(_deciding_entries(op).items(), op.operands[1:3], strict=False)
    return tuple(name for (name, entries), bound in pairs if not entries or is_spelled_out(bound, entries))


def _run_time_gradient_bounds(op: Op) -> tuple[str, ...]:
    """The gradient has the shape of the slice, so an unbroken one can be put anywhere."""
    strides = constant_value(op.operands[3])
    return ("begin", "end") if strides is not None and (strides == 1).all() else _run_time_bounds(op)


def _entry_count(begin: Partial, end: Partial, strides: Partial, masks: Mapping[str, Any]) -> int | None:
    static = [vector for vector in (begin, end, strides) if vector.shape is not None and None not in vector.shape]
    count = Partial(merge(*[vector.sizes(1) for vector in static])).length
    require((count or 0) < 32, "the masks have room for only 31 entries")
    require(0 not in strides.entries, "a stride is 0")
    require(_Masks.of(masks).ellipsis.bit_count() <= 1, "there is more than one ellipsis")
    return count


def _gradient_shape(
    shape: Partial, begin: Partial, end: Partial, strides: Partial, dy: Partial, **masks: Any
) -> Shape | None:
    _entry_count(begin, end, strides, masks)
    return shape.as_shape()


def _strided_shape(x: Partial, begin: Partial, end: Partial, strides: Partial, **masks: Any) -> Shape | None:
    count = _entry_count(begin, end, strides, masks)
    if x.shape is None or count is None:
        return None
    return _Masks.of(masks).select(x.shape, count, begin.value, end.value, strides.value)[1]


def _subscript(picks: list[Any]) -> tuple[Any, ...]:
    return tuple(_as_slice(pick) if isinstance(pick, range) else pick for pick in picks)


def _as_slice(pick: range) -> slice:
    return slice(pick.start, pick.stop if pick.stop >= 0 else None, pick.step) if pick else slice(0, 0)


def _strided_slice(masks: _Masks, x: Array, begin: Array, end: Array, strides: Constant, xp: Library) -> Array:
    picks, shape = masks.select(x.shape, len(strides), begin, end, strides)
    if xp is np:
        return x[*_subscript(picks), ...].reshape(shape)
    ranges = []
    for axis, pick in enumerate(picks):
        if not isinstance(pick, range | int):
            x, pick = lax.dynamic_index_in_dim(x, pick, axis), 0
        ranges.append(range(pick, pick + 1) if isinstance(pick, int) else pick or range(0))
    rising = [pick[::-1] if pick.step < 0 else pick for pick in ranges]
    ends = [pick[-1] + 1 if pick else 0 for pick in rising]
    x = lax.slice(x, [pick.start for pick in rising], ends, [pick.step for pick in rising])
    flipped = [axis for axis, pick in enumerate(ranges) if pick.step < 0]
    return (lax.rev(x, flipped) if flipped else x).reshape(shape)


def _strided_update(
    masks: _Masks, x: Array, begin: Array, end: Array, strides: Constant, value: Array, xp: Library
) -> Array:
    picks, shape = masks.select(x.shape, len(strides), begin, end, strides)
    value = xp.broadcast_to(value, shape).reshape([len(pick) for pick in picks if isinstance(pick, range)])
    if xp is np:
        x = x.copy()
        x[*_subscript(picks), ...] = value
        return x
    if any(isinstance(pick, range) and pick.step != 1 for pick in picks):
        return xp.asarray(x).at[_subscript(picks)].set(value)
    starts = [xp.asarray(pick.start if isinstance(pick, range) else pick, strides.dtype) for pick in picks]
    block = value.reshape([len(pick) if isinstance(pick, range) else 1 for pick in picks])
    return lax.dynamic_update_slice(x, block, starts)


def _placed_at_run_time(masks: _Masks, x: Array, begin: Array, block: Array, xp: Library) -> Array:
    """`x` with `block` in place of the slice of that shape that starts at `begin`."""
    count = len(begin)
    new_axes = masks.new_axis & ~masks.ellipsis & ((1 << count) - 1)
    skipped = x.ndim - (count - new_axes.bit_count() - (0 < masks.ellipsis < 1 << count))
    zero, sizes, starts = xp.zeros((), begin.dtype), iter(block.shape), []
    shape: list[int] = []
    for entry in range(count):
        if masks.ellipsis >> entry & 1:
            starts += [zero] * skipped
            shape += islice(sizes, skipped)
        elif new_axes >> entry & 1:
            next(sizes)
        else:
            is_index = masks.shrink_axis >> entry & 1
            starts.append(zero if masks.begin >> entry & 1 and not is_index else begin[entry])
            shape.append(1 if is_index else next(sizes))
    starts += [zero] * (x.ndim - len(starts))
    return lax.dynamic_update_slice(x, block.reshape([*shape, *sizes]), starts)


_BOUNDS = {"begin": VALUE, "end": VALUE, "strides": VALUE}


@kernel("tf.StridedSlice", needs=_BOUNDS, waives=_run_time_slice_bounds, shape=_strided_shape, traits=[Rearranges()])
def strided_slice(x: Array, begin: Array, end: Array, strides: Constant, *, xp: Library, **masks: Any) -> Array:
    return _strided_slice(_Masks.of(masks), x, begin, end, strides, xp)


@kernel(
    "tf.StridedSliceGrad", needs={"shape": VALUE, **_BOUNDS}, waives=_run_time_gradient_bounds, shape=_gradient_shape
)
def strided_slice_grad(
    shape: Constant, begin: Array, end: Array, strides: Constant, dy: Array, *, xp: Library, **masks: Any
) -> Array:
    blank = zeros(sizes_of(shape), dy.dtype, xp)
    if (strides == 1).all() and not (isinstance(begin, np.ndarray) and isinstance(end, np.ndarray)):
        return _placed_at_run_time(_Masks.of(masks), blank, xp.asarray(begin), dy, xp)
    return _strided_update(_Masks.of(masks), blank, begin, end, strides, dy, xp)


@kernel("tf.TensorStridedSliceUpdate", needs=_BOUNDS, waives=_run_time_bounds, shape=like_first)
def strided_slice_update(
    x: Array, begin: Array, end: Array, strides: Constant, value: Array, *, xp: Library, **masks: Any
) -> Array:
    return _strided_update(_Masks.of(masks), x, begin, end, strides, value, xp)


@kernel("tf.ResourceStridedSliceAssign", needs=_BOUNDS, waives=_run_time_bounds)
def strided_slice_assign(
    variable: Variable, begin: Array, end: Array, strides: Constant, value: Array, *, xp: Library, **masks: Any
) -> None:
    variable.update(_strided_update(_Masks.of(masks), variable.read(), begin, end, strides, value, xp))


def _clamped_window(shape: tuple[int, ...], starts: Constant, sizes: tuple[int, ...]) -> tuple[Any, ...]:
    require(len(shape) == len(starts) == len(sizes) and np.less_equal(sizes, shape).all(), "the slice does not fit")
    starts = np.clip(starts, 0, np.subtract(shape, sizes, dtype=np.int64, casting="unsafe"))
    return (*[slice(start, start + size) for start, size in zip(starts.tolist(), sizes, strict=True)], ...)


@kernel("tf.XlaDynamicSlice", needs={"sizes": VALUE}, shape=lambda x, starts, sizes: sizes.as_shape())
def dynamic_slice(x: Array, starts: Array, sizes: Constant, *, xp: Library) -> Array:
    if xp is np:
        return x[_clamped_window(x.shape, starts, sizes_of(sizes))]
    return lax.dynamic_slice(x, list(starts), sizes_of(sizes), allow_negative_indices=False)


@kernel("tf.XlaDynamicUpdateSlice", shape=like_first)
def dynamic_update_slice(x: Array, update: Array, starts: Array, *, xp: Library) -> Array:
    if xp is not np:
        return lax.dynamic_update_slice(x, update, list(starts), allow_negative_indices=False)
    x = x.copy()
    x[_clamped_window(x.shape, starts, update.shape)] = update
    return x


def _trimmed(x: Partial, axis: Partial, size: Partial) -> Shape | None:
    if x.shape is None or axis.value is None:
        return unknown(x.rank)
    return replaced(x.shape, axis_of(axis.value, len(x.shape)), size.integer)


@kernel("tf.XlaSetDynamicDimensionSize", needs={"axis": VALUE, "size": VALUE}, shape=_trimmed)
def set_dimension_size(x: Array, axis: Constant, size: Constant, *, xp: Library) -> Array:
    """Programs are compiled for each size, so the padding can simply go."""
    position = axis_of(axis, x.ndim)
    require(0 <= size <= x.shape[position], f"a size of {size} does not fit dimension {position}")
    return x[along(position, slice(int(size)))]
