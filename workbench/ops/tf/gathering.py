"""Reading at indices. One that is out of range is an error on the host, and is clamped on the device."""

import math

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, axis_of, require, require_indices, zeros
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import Variable
from workbench.ops.interfaces import Reads, Rearranges
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import unknown


def _gathered(params: Partial, indices: Partial, axis: Partial, *, batch_dims: int) -> Shape | None:
    if params.shape is None or indices.shape is None:
        return None
    require(abs(batch_dims) <= len(indices.shape), f"the indices do not have {abs(batch_dims)} batch dimensions")
    taken = indices.shape[batch_dims:]
    if axis.value is None:
        return unknown(len(params.shape) - 1 + len(taken))
    position = axis_of(axis.value, len(params.shape))
    require(len(indices.shape) - len(taken) <= position, f"batch_dims {batch_dims} must not be beyond axis {position}")
    return (*params.shape[:position], *taken, *params.shape[position + 1 :])


@kernel("tf.GatherV2", needs={"axis": VALUE}, shape=_gathered, traits=[Rearranges()])
def gather(params: Array, indices: Array, axis: Constant, *, batch_dims: int, xp: Library) -> Array:
    position = axis_of(axis, params.ndim)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    batch, size = params.shape[:batch_dims], params.shape[position]
    require(0 <= batch_dims <= position, f"batch_dims {batch_dims} must not be beyond axis {position}")
    require(indices.shape[:batch_dims] == batch, "the batch dimensions of params and indices differ")
    outer, taken, inner = params.shape[batch_dims:position], indices.shape[batch_dims:], params.shape[position + 1 :]
    if xp is np and math.prod(outer + inner):
        require_indices(indices, size)
    if not params.size or not indices.size:
        return zeros(batch + outer + taken + inner, params.dtype, xp)
    if not batch:
        return xp.take(params, indices, position, mode="clip")
    rows = params.reshape(math.prod(batch), math.prod(outer), size, math.prod(inner))
    picks = xp.clip(indices, 0, size - 1).reshape(len(rows), 1, -1, 1)
    return xp.take_along_axis(rows, picks, 2).reshape(batch + outer + taken + inner)


def _gathered_rows(params: Partial, indices: Partial, *, batch_dims: int = 0) -> Shape | None:
    axis = batch_dims + (indices.rank or 0) if batch_dims < 0 else batch_dims
    return _gathered(params, indices, Partial((), value=np.array(axis)), batch_dims=batch_dims)


@kernel("tf.Gather", shape=_gathered_rows)
def gather_rows(params: Array, indices: Array, *, xp: Library) -> Array:
    return gather(params, indices, np.array(0), batch_dims=0, xp=xp)


@kernel("tf.ResourceGather", shape=_gathered_rows, traits=[Reads()])
def resource_gather(variable: Variable, indices: Array, *, batch_dims: int, xp: Library) -> Array:
    batch_dims += indices.ndim if batch_dims < 0 else 0
    return gather(variable.read(), indices, np.array(batch_dims), batch_dims=batch_dims, xp=xp)


def _gathered_nd(params: Partial, indices: Partial) -> Shape | None:
    if params.shape is None or not indices.shape or indices.shape[-1] is None:
        return None
    return (*indices.shape[:-1], *params.shape[indices.shape[-1] :])


def points_inside(indices: Constant, shape: tuple[int, ...], bad_indices_policy: str) -> Constant:
    """Which of the index vectors along the last axis lie in `shape`: all, unless the policy is to ignore the rest."""
    inside = np.asarray(((indices >= 0) & (indices < shape[: indices.shape[-1]])).all(-1))
    if bad_indices_policy != "IGNORE" and not inside.all():
        place = tuple(np.argwhere(~inside)[0].tolist())
        raise ValueError(f"indices{list(place) or ''} = {indices[place].tolist()} is outside the shape {list(shape)}")
    return inside


@kernel("tf.GatherNd", shape=_gathered_nd)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "", xp: Library) -> Array:
    require(indices.ndim and indices.shape[-1] <= params.ndim, "an index must not be longer than the rank of params")
    shape = indices.shape[:-1] + params.shape[indices.shape[-1] :]
    if not indices.shape[-1]:
        return xp.broadcast_to(params, shape)
    if xp is not np and params.size:
        return xp.asarray(params).at[*xp.moveaxis(indices, -1, 0)].get(mode="clip", wrap_negative_indices=False)
    result = zeros(shape, params.dtype, xp)
    if xp is np:
        inside = points_inside(indices, params.shape, bad_indices_policy)
        result[inside] = params[*indices[inside].T]
    return result


@kernel("tf.ResourceGatherNd", shape=_gathered_nd, traits=[Reads()])
def resource_gather_nd(variable: Variable, indices: Array, *, xp: Library) -> Array:
    return gather_nd(variable.read(), indices, xp=xp)
