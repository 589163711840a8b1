"""Where the selected op is, in a stage that does not show it."""

from __future__ import annotations

from collections.abc import Collection

from workbench.ir import OpRecord
from workbench.stages import Stage


def compile_op_holding(family: Collection[int], stage: Stage) -> OpRecord | None:
    """Return the op of `stage` whose embedded module has one of the ops `family`, or a copy of one."""
    if stage.site:
        return None
    wanted = set(family)
    embedded = (pair for earlier in stage.path for pair in earlier.journal.embedded.items())
    texts = [
        text for text, module in embedded if any(wanted.intersection((op.id, *op.origins)) for op in module.walk())
    ]
    return (
        next((op for op in stage.record.walk() if op.attributes.get("mlir_module") in texts), None) if texts else None
    )
