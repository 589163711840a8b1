"""Non-maximum suppression: choosing the best of boxes that overlap."""

import numpy as np

from workbench.ir import Op, Shape
from workbench.ops.arrays import Array, Constant, Library, require, widened
from workbench.ops.definition import DATA_DEPENDENT, VALUE, kernel
from workbench.ops.interfaces import PaddedByTensorFlow
from workbench.ops.lazy_jax import lax
from workbench.ops.partial import Partial


class _UnlessItPads(PaddedByTensorFlow):
    def applies_to(self, op: Op) -> bool:
        return not op.get("pad_to_max_output_size", False)


def _select(
    boxes: Array, scores: Array, limit: int, overlap: Array, threshold: Array, xp: Library
) -> tuple[Array, Array]:
    """Return the places of at most `limit` boxes, best first and filled up with zeros; and how many there are.

    A box is left out unless it scores above `threshold`, and if it overlaps a chosen one by more than `overlap`.
    """
    require(boxes.ndim == 2 and boxes.shape[1] == 4, "the boxes must be a matrix with 4 columns")
    require(scores.shape == (len(boxes),), "there must be one score for each box")
    require(overlap.ndim == threshold.ndim == 0, "the thresholds must be scalars")
    require(limit >= 0, "max_output_size must not be negative")
    require(xp is not np or 0 <= overlap <= 1, "iou_threshold must be in [0, 1]")
    boxes, scores, overlap, threshold = map(widened, (boxes, scores, overlap, threshold))
    low, high = xp.minimum(boxes[:, :2], boxes[:, 2:]), xp.maximum(boxes[:, :2], boxes[:, 2:])
    areas, places = (high - low).prod(1), xp.arange(len(boxes), dtype=np.int32)

    def take_best(is_left: Array, _: None = None) -> tuple[Array, Array]:
        best = xp.argmax(xp.where(is_left, scores, -np.inf)).astype(np.int32)
        shared = xp.maximum(xp.minimum(high, high[best]) - xp.maximum(low, low[best]), 0).prod(1)
        is_covered = shared / (areas + areas[best] - shared) > overlap
        return is_left & ~is_covered & (places != best), xp.where(is_left[best], best, -1)

    chosen, is_left, steps = xp.full(limit, -1, np.int32), scores > threshold, min(limit, len(boxes))
    if xp is np:
        for step in range(steps):
            if not is_left.any():
                break
            is_left, chosen[step] = take_best(is_left)
    elif steps:
        chosen = chosen.at[:steps].set(lax.scan(take_best, is_left, length=steps)[1])
    return xp.maximum(chosen, 0), (chosen >= 0).sum(dtype=np.int32)


def _selected(
    boxes: Partial, scores: Partial, limit: Partial, *_: Partial, pad_to_max_output_size: bool
) -> list[Shape]:
    return [(limit.integer if pad_to_max_output_size else None,), ()]


@kernel("tf.NonMaxSuppressionV4", needs={"limit": VALUE}, shape=_selected, traits=[_UnlessItPads()])
def suppress_and_count(
    boxes: Array,
    scores: Array,
    limit: Constant,
    overlap: Array,
    threshold: Array,
    *,
    pad_to_max_output_size: bool,
    xp: Library,
) -> list[Array]:
    require(limit.ndim == 0, "max_output_size must be a scalar")
    room = int(limit) if pad_to_max_output_size else min(int(limit), scores.size)
    chosen, count = _select(boxes, scores, room, overlap, threshold, xp)
    return [chosen if pad_to_max_output_size else chosen[:count], count]


@kernel("tf.NonMaxSuppressionV3", shape=lambda *_: (None,), host_only=DATA_DEPENDENT, traits=[PaddedByTensorFlow()])
def suppress(boxes: Constant, scores: Constant, limit: Constant, overlap: Constant, threshold: Constant) -> Array:
    return suppress_and_count(boxes, scores, limit, overlap, threshold, pad_to_max_output_size=False, xp=np)[0]
