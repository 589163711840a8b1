"""Slices such as `x[t, :3]`, whose bounds hold a run-time index beside numbers that decide the shape."""

from collections.abc import Callable

import numpy as np

from workbench.dialects import tf
from workbench.ir import Builder, Op, TensorType, Value


def split_mixed_slice(op: Op, is_known: Callable[[Value], bool]) -> list[Op]:
    """Rewrite `x[t, :3]` as `x[:, :3][t, :]`. The new ops before `op`, in order; none if it is no such slice."""
    x, begin, end, strides = op.operands
    steps = tf.constant_value(strides)
    masks = {name: op.get(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    indices = masks["shrink_axis"] & ~masks["ellipsis"] & ~masks["new_axis"]
    if steps is None or not indices or (is_known(begin) and is_known(end)):
        return []
    everything = (1 << steps.size) - 1
    ranges = everything & ~(indices | masks["ellipsis"] | masks["new_axis"])
    unmasked = [(begin, ranges & ~masks["begin"]), (end, ranges & ~masks["end"])]
    blocking = [(bound, entries) for bound, entries in unmasked if entries and not is_known(bound)]
    if not blocking or not all(_has_known_entries(bound, entries, is_known) for bound, entries in blocking):
        return []

    builder, made = Builder.before(op), []

    def only(bound: Value, entries: int) -> Value:
        if not entries or is_known(bound):
            return bound if entries else tf.constant(builder, 0, bound.type)
        assert bound.op is not None
        zero = tf.constant(builder, 0, bound.type.element)
        kept = [element if entries >> entry & 1 else zero for entry, element in enumerate(bound.op.operands)]
        made.append(builder.op("tf.Pack", kept, [bound.type], bound.op.attributes))
        return made[-1].result

    is_index = [indices >> entry & 1 for entry in range(steps.size)]
    operands = [
        x,
        *[only(*pair) for pair in unmasked],
        tf.constant(builder, np.where(is_index, 1, steps), strides.type),
    ]
    whole = {"begin_mask": masks["begin"] | indices, "end_mask": masks["end"] | indices, "shrink_axis_mask": 0}
    made.append(builder.op(op.name, operands, [TensorType(None, x.type.element)], op.attributes.updated(whole)))
    op.operands = (made[-1].result, begin, end, tf.constant(builder, 1, strides.type))
    others = everything & ~indices
    op.attributes = op.attributes.updated({"begin_mask": others, "end_mask": others, "new_axis_mask": 0})
    return made


def _has_known_entries(bound: Value, entries: int, is_known: Callable[[Value], bool]) -> bool:
    pack = bound.producer("tf.Pack")
    return pack is not None and all(is_known(part) for entry, part in enumerate(pack.operands) if entries >> entry & 1)
