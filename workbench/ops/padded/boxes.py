"""Non-maximum suppression. The first boxes that it chooses do not depend on how many it may choose."""

import numpy as np

from workbench.ir import I32
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import minimum
from workbench.ops.padded.tensors import Padded, Program, bound_of, common_size


@padding_rule("NonMaxSuppressionV3 NonMaxSuppressionV4", selects=slice(0))
def suppress(
    program: Program,
    boxes: Padded,
    scores: Padded,
    limit: Padded,
    *thresholds: Padded,
    pad_to_max_output_size: bool = False,
) -> list[Padded]:
    size = common_size([*boxes.sizes[:1], *scores.sizes[:1]])
    room = bound_of(limit.entry if pad_to_max_output_size else minimum(limit.entry, size))
    operands = [boxes.resized(0, size), scores.resized(0, size).masked(-np.inf), room, *thresholds]
    chosen, count = program.emit_all("tf.NonMaxSuppressionV4", operands, [I32, I32], pad_to_max_output_size=True)
    program.limit(chosen.value, Interval(0, max(bound_of(size) - 1, 0)))
    program.limit(count.value, Interval(0, room))
    taken = minimum(count.entry, limit.entry)
    return [chosen.sized([limit.entry if pad_to_max_output_size else taken]), program.tensor(taken)][
        : len(program.op.results)
    ]
