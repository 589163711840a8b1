"""Writing at indices. One that is out of range is an error on the host, and is skipped on the device."""

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, is_integral, require, require_indices, sizes_of, zeros
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import Variable
from workbench.ops.interfaces import OverwritesOperand
from workbench.ops.numerics import nan_as_highest, nan_as_lowest
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first, merge
from workbench.ops.tf.binary import divide
from workbench.ops.tf.gathering import points_inside

# For each way to combine, NumPy's function and JAX's method.
_COMBINERS = {
    "Add": ("add", "add"),
    "Sub": ("subtract", "subtract"),
    "Mul": ("multiply", "multiply"),
    "Div": ("divide", "divide"),
    "Min": ("minimum", "min"),
    "Max": ("maximum", "max"),
    "Update": ("", "set"),
}


def scatter(target: Array, places: tuple[Array, ...], updates: Array, combiner: str, xp: Library) -> Array:
    """`target` with `updates` combined into `target[places]`, once for each time that a place occurs."""
    function, method = _COMBINERS["Max" if combiner == "Add" and target.dtype == bool else combiner]
    if xp is not np:
        return getattr(xp.asarray(target).at[places], method)(updates, mode="drop", wrap_negative_indices=False)
    target = target.copy()
    if function:
        getattr(np, function).at(target, places, updates)
    else:
        target[places] = updates
    return target


def _without_nan(updates: Array, combiner: str, xp: Library) -> Array:
    """In a minimum or a maximum, an update that is NaN leaves its target as it is."""
    if combiner not in ("Min", "Max"):
        return updates
    return (nan_as_highest if combiner == "Min" else nan_as_lowest)(updates, xp)


def scatter_rows(target: Array, indices: Array, updates: Array, combiner: str, xp: Library) -> Array:
    require(updates.shape in ((), indices.shape + target.shape[1:]), "there must be one row of updates for each index")
    if xp is np:
        require_indices(indices, len(target))
    if combiner == "Div" and is_integral(target):
        return divide(target, scatter(xp.ones_like(target), (indices,), updates, "Mul", xp), xp=xp)
    return scatter(target, (indices,), _without_nan(updates, combiner, xp), combiner, xp)


def scatter_points(target: Array, indices: Array, updates: Array, combiner: str, policy: str, xp: Library) -> Array:
    indices = indices[:, None] if indices.ndim == 1 and updates.shape != target.shape[len(indices) :] else indices
    expected = indices.shape[:-1] + target.shape[indices.shape[-1] :]
    require(updates.shape in ((), expected), f"the updates must have the shape {list(expected)}")
    updates = _without_nan(updates, combiner, xp)
    if not indices.shape[-1]:  # Each empty index stands for the whole tensor.
        return scatter(target[None], (xp.zeros(indices.shape[:-1], np.int32),), updates, combiner, xp)[0]
    if xp is np:
        inside = points_inside(indices, target.shape, policy)
        indices, updates = indices[inside], np.broadcast_to(updates, expected)[inside]
    return scatter(target, tuple(xp.moveaxis(indices, -1, 0)), updates, combiner, xp)


@kernel("tf.ScatterNd", needs={"shape": VALUE}, shape=lambda indices, updates, shape: shape.as_shape())
def scatter_nd(indices: Array, updates: Array, shape: Constant, *, bad_indices_policy: str, xp: Library) -> Array:
    return scatter_points(zeros(sizes_of(shape), updates.dtype, xp), indices, updates, "Add", bad_indices_policy, xp)


def _register_row_scatter(combiner: str) -> None:
    @kernel(f"tf.ResourceScatter{combiner}")
    def into_variable(variable: Variable, indices: Array, updates: Array, *, xp: Library) -> None:
        variable.update(scatter_rows(variable.read(), indices, updates, combiner, xp))


def _register_point_scatter(combiner: str) -> None:
    @kernel(f"tf.TensorScatter{combiner}", shape=like_first)
    def into_tensor(x: Array, indices: Array, updates: Array, *, bad_indices_policy: str, xp: Library) -> Array:
        return scatter_points(x, indices, updates, combiner, bad_indices_policy, xp)

    @kernel(f"tf.ResourceScatterNd{combiner}")
    def into_variable(
        variable: Variable, indices: Array, updates: Array, *, bad_indices_policy: str, xp: Library
    ) -> None:
        variable.update(scatter_points(variable.read(), indices, updates, combiner, bad_indices_policy, xp))


def _register_inplace(combiner: str) -> None:
    @kernel(f"tf.Inplace{combiner}", shape=like_first, traits=[OverwritesOperand()])
    def into_rows(x: Array, indices: Array, rows: Array, *, xp: Library) -> Array:
        return scatter_rows(x, indices % max(len(x), 1), rows, combiner, xp)


for _combiner in _COMBINERS:
    _register_row_scatter(_combiner)
for _combiner in ("Add", "Sub", "Min", "Max", "Update"):
    _register_point_scatter(_combiner)
for _combiner in ("Add", "Sub", "Update"):
    _register_inplace(_combiner)


def _stitched(indices: list[Partial], data: list[Partial]) -> Shape | None:
    require(indices, "there must be something to stitch")
    row = None
    for places, part in zip(indices, data, strict=True):
        require(min(places.entries, default=0) >= 0, "an index is negative")
        if places.rank is not None and part.shape is not None:
            merge(places.shape, part.shape[: places.rank])
            row = merge(row, part.shape[places.rank :])
    known = [places.value for places in indices if places.value is not None]
    count = max(int(value.max(initial=-1)) for value in known) + 1 if len(known) == len(indices) else None
    return None if row is None else (count, *row)


@kernel("tf.DynamicStitch", "tf.ParallelDynamicStitch", needs={"indices": VALUE}, shape=_stitched)
def dynamic_stitch(indices: list[Constant], data: list[Array], *, xp: Library) -> Array:
    row = data[0].shape[indices[0].ndim :]
    rows = [part.reshape(places.size, *row) for places, part in zip(indices, data, strict=True)]
    places = np.concatenate([part.ravel() for part in indices])
    require((places >= 0).all(), "an index is negative")
    # The last row written to a place wins; a place that gets none takes the row of zeros at the end.
    sources = np.full(places.max(initial=-1) + 1, len(places))
    sources[places] = np.arange(len(places))
    return xp.concatenate([*rows, zeros((1, *row), data[0].dtype, xp)])[sources]


@kernel("tf.SparseToDense", needs={"shape": VALUE}, shape=lambda indices, shape, *values: shape.as_shape())
def sparse_to_dense(indices: Array, shape: Constant, values: Array, default: Array, *, xp: Library) -> Array:
    require(indices.ndim <= 2 and shape.ndim == 1, "the indices must be at most a matrix, and the shape a vector")
    require(default.ndim == 0, "the default value must be a scalar")
    points = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    require(points.shape[1] == len(shape), "an index must have one number for each dimension")
    return scatter_points(xp.broadcast_to(default, sizes_of(shape)), points, values, "Update", "", xp)
